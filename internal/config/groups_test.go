package config

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestGroupsLoadWithADirectoryFileAndTheirFaultsHaveLines(t *testing.T) {
	c := mustParse(t)
	const groups = "default_group: us\ngroups:\n  eu: {ring: {shards: [s1]}}\n  us: {modulo: {shards: [s2]}}\n"
	file := writeConfig(t, []byte(groups+"directory: keys.csv"))
	require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(file), "keys.csv"), []byte("4920,eu\n77,s2\n"), 0o600))
	spec, err := c.LoadPlacement(file)
	require.NoError(t, err)
	require.Equal(t, map[string]string{"4920": "eu", "77": "s2"}, spec.Directory)

	for text, want := range map[string]string{
		groups + "  asia:\n    ring: {shards: [s3]}": `:6: placement.groups.asia.ring.shards.0: unknown shard "s3"`,
		groups + "directory:\n  7: asia":             `:6: placement.directory.7: unknown group or shard "asia"`,
		"groups: {}":                                 ":1: placement.groups: is empty",
		"default_group: eu":                          ":1: placement.default_group: needs groups",
	} {
		_, err := c.LoadPlacement(writeConfig(t, []byte(text)))
		require.ErrorContains(t, err, want)
	}
}
