package stack

import (
	"maps"
	"slices"
	"strings"
)

// overlay merges settings; later ones win.
func overlay(layers ...map[string]string) map[string]string {
	merged := map[string]string{}
	for _, layer := range layers {
		maps.Copy(merged, layer)
	}
	return merged
}

// writeSettings writes a configuration file with one line for each setting.
func writeSettings(path string, settings map[string]string, line func(name, value string) string) error {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		text.WriteString(line(name, settings[name]) + "\n")
	}
	return writePublicFile(path, text.String())
}
