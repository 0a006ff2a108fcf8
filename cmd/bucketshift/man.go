package main

import (
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

// manFiles is Markdown, as cobra/doc takes all help texts to be.
const manFiles = `

# FILES
/etc/bucketshift/bucketshift.toml is the configuration of bucketshift.service and bucketshift-proxy.service.

/etc/bucketshift/environment is their environment, with BUCKETSHIFT_TOKEN.

/usr/share/doc/bucketshift has the manual.`

// manCommand serves the packages. Its pages are made of the help texts, so they cannot go stale.
func manCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "man DIRECTORY",
		Short:  "Write a manual page for each command",
		Hidden: true,
		Args:   arguments("DIRECTORY"),
		RunE: func(cmd *cobra.Command, args []string) error {
			root := cmd.Root()
			for _, list := range helpLists {
				root.Long += "\n\n# " + strings.ToUpper(list.Title)
				for _, entry := range list.Entries {
					root.Long += "\n`" + entry.Name + "`: " + entry.Meaning + "\n"
				}
			}
			root.Long, root.DisableAutoGenTag = root.Long+manFiles, true
			if err := os.MkdirAll(args[0], 0o755); err != nil {
				return err
			}
			return doc.GenManTree(root, &doc.GenManHeader{Source: "bucketshift " + root.Version}, args[0])
		},
	}
}
