package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// manCommand serves the packages. Its page is made of the help texts, so it cannot go stale.
func manCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "man",
		Short:  "Print the manual page",
		Hidden: true,
		Args:   arguments(),
		Run:    func(cmd *cobra.Command, _ []string) { writeManual(cmd.OutOrStdout(), cmd.Root()) },
	}
}

func writeManual(out io.Writer, root *cobra.Command) {
	fmt.Fprintf(out, ".TH BUCKETSHIFT 1 \"\" \"bucketshift %s\"\n.nh\n.ad l\n", roff(root.Version))
	fmt.Fprintf(out, ".SH NAME\nbucketshift \\- %s\n", roff(root.Short))
	fmt.Fprintf(out, ".SH SYNOPSIS\n.B bucketshift\n.I COMMAND\n[flags]\n.SH DESCRIPTION\n")
	writeSection(out, root)
	fmt.Fprintln(out, ".SH COMMANDS")
	for _, cmd := range root.Commands() {
		if cmd.IsAvailableCommand() {
			fmt.Fprintf(out, ".SS %s\n", roff(cmd.Use))
			writeSection(out, cmd)
		}
	}
	fmt.Fprint(out, `.SH FILES
.TP
.I /etc/bucketshift/bucketshift.toml
The configuration of bucketshift.service.
.TP
.I /etc/bucketshift/environment
Its environment, with BUCKETSHIFT_TOKEN.
.TP
.I /usr/share/doc/bucketshift
The manual.
`)
}

func writeSection(out io.Writer, cmd *cobra.Command) {
	text := strings.TrimSpace(cmd.Long)
	if text == "" {
		text = cmd.Short + "."
	}
	fmt.Fprintln(out, strings.ReplaceAll(roff(text), "\n\n", "\n.PP\n"))
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden || flag.Name == "help" {
			return
		}
		value, usage := pflag.UnquoteUsage(flag)
		switch flag.DefValue {
		case "", "false", "0", "0s", "0 B", "[]":
		default:
			usage += " (default " + flag.DefValue + ")"
		}
		fmt.Fprintf(out, ".TP\n\\fB\\-\\-%s\\fR \\fI%s\\fR\n%s\n", roff(flag.Name), roff(value), roff(usage))
	})
	fmt.Fprintf(out, ".PP\n.nf\n%s\n.fi\n", roff(cmd.Example))
}

// roff keeps text from being read as requests, and keeps what is pasted from a page in ASCII.
func roff(text string) string {
	escaped := strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, `"`, `\(dq`, "\n.", "\n\\&.").Replace("\n" + text)
	return escaped[1:]
}
