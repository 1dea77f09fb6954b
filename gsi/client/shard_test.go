package client_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/gsi/client"
)

func TestShardsFromFileNeedsOnlyTheShardsVariables(t *testing.T) {
	t.Setenv("S1_URL", "postgres://app@primary/shop")
	path := filepath.Join(t.TempDir(), "shardstream.yaml")
	require.NoError(t, os.WriteFile(path, []byte(`
name: shop
kafka: {brokers: ["${UNSET_BROKER}"]}
shards:
  s1: {url: "${S1_URL}", replicas: ["postgres://app@standby/shop"]}
gsi:
  stores:
    g1: {url: "${UNSET_STORE_URL}"}
`), 0o600))

	shards, err := client.ShardsFromFile(path)
	require.NoError(t, err)
	require.Equal(t, map[string]client.Shard{
		"s1": {URL: "postgres://app@primary/shop", Replicas: []string{"postgres://app@standby/shop"}},
	}, shards)
}
