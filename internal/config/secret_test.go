package config_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/config"
)

func TestSecretsAreReadFromFiles(t *testing.T) {
	dir := t.TempDir()
	parse := func(reference, content string) (*config.Config, error) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, "secret"), []byte(content), 0o600))
		return config.Parse([]byte(`name: shop
kafka: {brokers: [k:9092], sasl: {mechanism: plain, username: u, password: `+reference+`}}
shards: {s1: {url: "postgres://db1/shop"}}
tables: {orders: {shard_key: id}}
gsi: {stores: {g1: {url: "postgres://db1/gsi"}}, indexes: {i: {table: orders, columns: [c]}}}`), dir)
	}
	for _, c := range [][2]string{
		{"plain", "plain"}, {"echoed\n", "echoed"}, {"windows\r\n", "windows"}, {" a: ${B} # \n", " a: ${B} # "},
	} {
		content, password := c[0], c[1]
		for _, path := range []string{"secret", filepath.Join(dir, "secret")} {
			cfg, err := parse("${file:"+path+"}", content)
			require.NoError(t, err)
			require.Equal(t, password, cfg.Kafka.SASL.Password)
		}
	}

	_, err := parse("${file:absent}", "")
	require.ErrorContains(t, err, "config:2: open "+filepath.Join(dir, "absent"))
	_, err = parse("${file:secret}", strings.Repeat("x", 65<<10))
	require.ErrorContains(t, err, "larger than 64 KiB")
}
