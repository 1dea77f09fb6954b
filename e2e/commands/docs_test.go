package commands_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/internal/config"
)

func pages(t *testing.T) map[string]string {
	paths, err := filepath.Glob("../../docs/*.md")
	require.NoError(t, err)
	texts := map[string]string{}
	for _, path := range append(paths, "../../README.md") {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		texts[path] = string(text)
	}
	return texts
}

func TestCompleteConfigurationsInTheManualLoad(t *testing.T) {
	t.Parallel()
	found := 0
	for path, text := range pages(t) {
		for _, block := range regexp.MustCompile("(?s)```yaml\n(name:.*?)```").FindAllStringSubmatch(text, -1) {
			found++
			if !strings.Contains(block[1], "${") {
				_, err := config.Parse([]byte(block[1]), t.TempDir())
				assert.NoError(t, err, path)
			}
		}
	}
	require.GreaterOrEqual(t, found, 2)
}

func TestCommandsInTheManualExistWithTheirFlags(t *testing.T) {
	t.Parallel()
	r := &rig.Rig{T: t, Dir: t.TempDir()}
	commandLine := regexp.MustCompile(`(?m)^(?:\$ )?shardstream ([a-z][^#>&|\\\n]*)`)
	found := 0
	for path, text := range pages(t) {
		for _, line := range commandLine.FindAllStringSubmatch(text, -1) {
			found++
			help := r.Try(append(strings.Fields(line[1]), "--help")...)
			assert.Zero(t, help.Status, "%s: %s: %s", path, line[0], help.Stderr)
			assert.Contains(t, help.Stdout, "Usage:\n  shardstream "+strings.Fields(line[1])[0], path)
		}
	}
	require.Greater(t, found, 10)
}

func TestLinksInTheManualLeadSomewhere(t *testing.T) {
	t.Parallel()
	punctuation := regexp.MustCompile(`[^a-z0-9_ -]`)
	for path, text := range pages(t) {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`).FindAllStringSubmatch(text, -1) {
			target := path
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			if _, err := os.Stat(target); !assert.NoError(t, err, path) || link[2] == "" {
				continue
			}
			page, err := os.ReadFile(target)
			require.NoError(t, err)
			var anchors []string
			for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(string(page), -1) {
				anchors = append(anchors,
					strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
			}
			assert.Contains(t, anchors, link[2], "%s links to %s", path, link[0])
		}
	}
}
