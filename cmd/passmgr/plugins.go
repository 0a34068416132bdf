package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/passmgr/passmgr/core/diag"
)

func pluginsCommand() *cobra.Command {
	var full, markdown bool
	cmd := &cobra.Command{
		Use:               "plugins [NAME]",
		Short:             "List passes and backends, or show one's options and ordering rules",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeNames("pass", "backend"),
		RunE: func(cmd *cobra.Command, args []string) error {
			all, err := pick(describeAll(builtins()), args)
			if err != nil {
				return err
			}
			var text strings.Builder
			for _, d := range all {
				if markdown {
					d.writeMarkdown(&text)
				} else if full || len(args) > 0 {
					d.writeText(&text)
					text.WriteString("\n")
				}
			}
			if text.Len() == 0 {
				list(&text, all)
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), printable(strings.TrimSpace(text.String())))
			return err
		},
	}
	cmd.Flags().BoolVar(&full, "all", false, "show the options and rules of every one")
	cmd.Flags().BoolVar(&markdown, "markdown", false, "show them as the manual does")
	return cmd
}

// pick returns the descriptions that args names, or all if it is empty.
func pick(all []description, args []string) ([]description, error) {
	if len(args) == 0 {
		return all, nil
	}
	var found []description
	var names []string
	for _, d := range all {
		if names = append(names, d.name); strings.EqualFold(d.name, args[0]) {
			found = append(found, d)
		}
	}
	if found == nil {
		return nil, diag.Input("there is no pass or backend called %q", args[0]).Suggest(args[0], names)
	}
	return found, nil
}

func list(w io.Writer, all []description) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, d := range all {
		fmt.Fprintf(table, "%s\t%s\t%s\n", d.kind, d.name, d.summary())
	}
	table.Flush()
	fmt.Fprintln(w, "\n`passmgr plugins NAME` shows one's options, defaults and ordering rules.")
}

// completeNames offers the built-ins of the given kinds to the shell.
func completeNames(kinds ...string) cobra.CompletionFunc {
	return func(*cobra.Command, []string, string) (names []cobra.Completion, _ cobra.ShellCompDirective) {
		for _, d := range describeAll(builtins()) {
			if slices.Contains(kinds, d.kind) {
				names = append(names, cobra.CompletionWithDesc(d.name, d.summary()))
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}
