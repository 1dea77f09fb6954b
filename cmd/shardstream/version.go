package main

import (
	"context"
	"fmt"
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
			platform := runtime.GOOS + "/" + runtime.GOARCH
			if a.json {
				return printJSON(map[string]string{"version": version(), "go": runtime.Version(), "platform": platform})
			}
			_, err := fmt.Printf("shardstream %s (%s, %s)\n", version(), runtime.Version(), platform)
			return err
		}),
	})
}
