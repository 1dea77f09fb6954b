package main

import (
	"context"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// release is set by the linker, for builds that have no Git history to take a version from.
var release string

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && release == "" {
		return info.Main.Version
	}
	return release
}

func (a *app) versionCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		Example: "  shardstream version --json",
		RunE: a.action(func(context.Context, []string) error {
			build := map[string]string{
				"version": version(), "go": runtime.Version(), "platform": runtime.GOOS + "/" + runtime.GOARCH,
			}
			return show(a, build, func(out printer, build map[string]string) {
				out.line("shardstream %s (%s, %s)", build["version"], build["go"], build["platform"])
			})
		}),
	})
}
