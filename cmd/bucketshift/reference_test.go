package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/bucketshift/bucketshift/internal/testkit/refdoc"
)

// flagLines has a list item for each flag. Commands share a flag if they have the same line for it.
func flagLines(t *testing.T, cmd *cobra.Command) (lines []string) {
	t.Helper()
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		value, usage := pflag.UnquoteUsage(f)
		if usage == "" {
			t.Errorf("%s --%s has no help text", cmd.Name(), f.Name)
		}
		names := []string{strings.TrimSpace("--" + f.Name + " " + strings.ToUpper(value))}
		if f.Shorthand != "" {
			names = append(names, "-"+f.Shorthand)
		}
		if !slices.Contains([]string{"", "0", "0s", "false", "[]"}, f.DefValue) {
			usage += " (default `" + f.DefValue + "`)"
		}
		lines = append(lines, fmt.Sprintf("- %s: %s\n", refdoc.Code(names...), refdoc.Prose(usage)))
	})
	return lines
}

func TestReference(t *testing.T) {
	root := rootCommand(newApp())
	commands := slices.DeleteFunc(slices.Clone(root.Commands()), func(cmd *cobra.Command) bool { return !cmd.IsAvailableCommand() })
	users := map[string][]string{}
	var shared []string
	for _, cmd := range commands {
		if cmd.Short == "" || cmd.GroupID == "" {
			t.Errorf("%s needs a summary, and a place in a group of rootCommand", cmd.Name())
		}
		for _, line := range flagLines(t, cmd) {
			if users[line] = append(users[line], cmd.Name()); len(users[line]) == 2 {
				shared = append(shared, line)
			}
		}
	}

	var page strings.Builder
	for _, group := range root.Groups() {
		fmt.Fprintf(&page, "## %s\n\n", group.Title)
		for _, cmd := range commands {
			if cmd.GroupID != group.ID {
				continue
			}
			fmt.Fprintf(&page, "### %s\n\n", cmd.Name())
			if cmd.Use != cmd.Name() {
				fmt.Fprintf(&page, "`%s`\n\n", cmd.Use)
			}
			text := cmd.Long
			if cmd.HasAvailableSubCommands() { // cobra's completion, whose long text speaks of its subcommands
				text = cmd.Short + "."
			}
			for paragraph := range strings.SplitSeq(text, "\n\n") {
				page.WriteString(refdoc.Prose(paragraph) + "\n\n")
			}
			lines := flagLines(t, cmd)
			own := slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return len(users[line]) > 1 })
			if len(own) < len(lines) {
				own = append(own, "- [shared flags](#shared-flags)\n")
			}
			if len(own) > 0 {
				page.WriteString(strings.Join(own, "") + "\n")
			}
		}
	}

	page.WriteString("## Shared flags\n\nEvery command:\n\n" + strings.Join(flagLines(t, root), ""))
	for len(shared) > 0 {
		these := users[shared[0]]
		fmt.Fprintf(&page, "\n%s:\n\n", refdoc.Code(these...))
		shared = slices.DeleteFunc(shared, func(line string) bool {
			same := slices.Equal(users[line], these)
			if same {
				page.WriteString(line)
			}
			return same
		})
	}

	for _, list := range helpLists {
		rows := [][]string{{list.Column, "meaning"}}
		for _, entry := range list.Entries {
			rows = append(rows, []string{refdoc.Code(entry.Name), refdoc.Prose(entry.Meaning)})
		}
		fmt.Fprintf(&page, "\n## %s\n\n%s", list.Title, refdoc.Table(rows))
	}
	refdoc.Check(t, "commands.md", "commands", page.String())
}
