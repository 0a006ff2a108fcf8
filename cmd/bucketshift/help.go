package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/ui/display"
	"github.com/bucketshift/bucketshift/internal/ui/server"
)

const helpWidth = 80

type helpEntry struct{ Name, Meaning string }

// helpLists stand in the main help text, its man page and docs/reference/commands.md.
var helpLists = []struct {
	Title, Column string
	Entries       []helpEntry
}{
	{"Exit status", "status", []helpEntry{
		{fmt.Sprint(refusal.Done), "done"},
		{fmt.Sprint(refusal.Failed), "failed"},
		{fmt.Sprint(refusal.Usage), "bad usage or configuration, or an unknown shard or bucket"},
		{fmt.Sprint(refusal.Refused), "refused or given up; the owner is unchanged"},
		{fmt.Sprint(refusal.Differ), "the copies differ"},
		{fmt.Sprint(refusal.Unfinished), "cut over but not finished; run the command again"},
		{fmt.Sprint(refusal.Interrupted), "interrupted; the message says how to resume or cancel"},
	}},
	{"Environment", "variable", []helpEntry{
		{"BUCKETSHIFT_CONFIG", "the configuration file, unless --config is given"},
		{server.TokenVariable, "serve's bearer token, of 16 characters or more"},
		{"PG*", "defaults for connections, as in libpq"},
		{"PGBIN", "the directory of initdb and pg_ctl, for demo"},
		{"NO_COLOR", "turns colour off in logs"},
		{"GOMEMLIMIT", fmt.Sprintf("the soft limit on memory (default %dMiB)", softMemoryLimit>>20)},
	}},
}

// addGroup adds the commands for one job. Help lists them in this order.
func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}

// finishHelp begins a command's help with its summary, wraps it, and sees that it has an example.
func finishHelp(cmd *cobra.Command) {
	if !strings.Contains(cmd.CommandPath(), " completion") { // cobra's own texts have commands to paste
		paragraphs := strings.Split(cmd.Short+". "+cmd.Long, "\n\n")
		for i, text := range paragraphs {
			paragraphs[i] = display.Wrap(text, helpWidth)
		}
		cmd.Long = strings.Join(paragraphs, "\n\n")
	}
	switch {
	case cmd.Example != "":
	case cmd.Name() == "help":
		cmd.Example = "  bucketshift help move"
	case cmd.Name() == "completion":
		cmd.Example = "  source <(bucketshift completion bash)"
	default:
		cmd.Example = "  " + cmd.CommandPath()
	}
}

func init() {
	cobra.EnableCommandSorting = false
	cobra.AddTemplateFunc("helpLists", func() string {
		var out strings.Builder
		for _, list := range helpLists {
			width := 0
			for _, entry := range list.Entries {
				width = max(width, len(entry.Name))
			}
			fmt.Fprintf(&out, "\n\n%s:", list.Title)
			for _, entry := range list.Entries {
				fmt.Fprintf(&out, "\n  %-*s  %s", width, entry.Name, entry.Meaning)
			}
		}
		return out.String()
	})
}

// Every help text ends in an example.
const usageTemplate = `Usage:
  {{if .HasAvailableSubCommands}}{{.CommandPath}} COMMAND{{else}}{{.UseLine}}{{end}}
{{- range $group := .Groups}}

{{.Title}}:{{range $.Commands}}{{if eq .GroupID $group.ID}}
  {{rpad .Name .NamePadding}} {{.Short}}{{end}}{{end}}
{{- else}}{{if .HasAvailableSubCommands}}

Commands:{{range .Commands}}{{if .IsAvailableCommand}}
  {{rpad .Name .NamePadding}} {{.Short}}{{end}}{{end}}{{end}}{{end}}
{{- if .HasAvailableLocalFlags}}

Flags:
{{.LocalFlags.FlagUsagesWrapped 80 | trimTrailingWhitespaces}}{{end}}
{{- if .HasAvailableInheritedFlags}}

Global flags:
{{.InheritedFlags.FlagUsagesWrapped 80 | trimTrailingWhitespaces}}{{end}}
{{- if not .HasParent}}{{helpLists}}{{end}}

Example:
{{.Example}}
`
