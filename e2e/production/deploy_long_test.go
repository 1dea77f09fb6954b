//go:build long

package production_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDistMakesAnArchiveWhoseBinaryKnowsItsVersion(t *testing.T) {
	t.Parallel()
	dist := t.TempDir()
	// With -trimpath, every package would be compiled again.
	mustOutput(t, repository, nil, "make", "dist", "VERSION=v1.2.3",
		"PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH, "TRIMPATH=", "DIST="+dist)
	archive := "shardstream-v1.2.3-" + runtime.GOOS + "-" + runtime.GOARCH + ".tar.gz"
	require.Regexp(t, `^[0-9a-f]{64}  `+archive, readFile(t, dist, "SHA256SUMS"))
	mustOutput(t, dist, nil, "tar", "-xzf", archive)
	require.Contains(t, mustOutput(t, dist, nil, "./shardstream", "version"), "shardstream v1.2.3 (go")
	require.Contains(t, readFile(t, dist, "completions/shardstream.bash"), "__start_shardstream")
}
