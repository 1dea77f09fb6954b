package config

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func writeConfig(t *testing.T, text []byte) string {
	file := filepath.Join(t.TempDir(), "shardstream.yaml")
	require.NoError(t, os.WriteFile(file, text, 0o600))
	return file
}

// withAbsentCredentials has sections that cannot be loaded, for want of a variable, a secret or a certificate.
func withAbsentCredentials(t *testing.T, sections ...string) string {
	return writeConfig(t, with(append([]string{
		`tables: {"*": {shard_key: merchant_id}, orders: {shard_key: merchant_id, exclude: [card]}}`,
		`control: {url: "postgres://db1/control?sslmode=verify-full&sslrootcert=/absent/ca.pem"}`,
		`placement: {ring: {}, directory: absent.csv}`,
		`gsi: {stores: {g1: {url: ${SHARDSTREAM_UNSET}}}, indexes: {i: {table: public.users, columns: [email]}}}`,
		`search: {url: "http://es", api_key: "${file:absent}", tables: {public.notes: {}, drafts: {skip: true}}}`,
		`analytics: {url: "clickhouse://u:${SHARDSTREAM_UNSET}@ch", tables: {items: {}, "*": {}}}`,
		`api: {listen: ":80", tokens: [${SHARDSTREAM_UNSET}]}`,
	}, sections...)...))
}

func TestASubscriberNeedsOnlyItsOwnCredentials(t *testing.T) {
	t.Setenv("PASSWORD", "sesame")
	file := withAbsentCredentials(t,
		`kafka: {brokers: "k:1", sasl: {mechanism: plain, username: u, password: ${PASSWORD}}}`,
		`shards: {s1: {url: "postgres://u:${PASSWORD}@db1/shop", replicas: [${SHARDSTREAM_UNSET}]}}`)
	_, err := Load(file)
	require.ErrorContains(t, err, "SHARDSTREAM_UNSET is not set")

	c, err := LoadForSubscriber(file)
	require.NoError(t, err)
	require.Equal(t, "shop.changes", c.Topic())
	require.Equal(t, &SASL{"plain", "u", "sesame"}, c.Kafka.SASL)
	require.Equal(t, map[string]Shard{"s1": {URL: "postgres://u:sesame@db1/shop"}}, c.Shards)
	require.Equal(t, []string{"card"}, c.Tables["orders"].Exclude)
	require.True(t, c.Captures("anything"))
	require.Equal(t, []string{"items", "notes", "orders", "users"}, c.NamedTables(),
		"capture follows these through a rename, and a subscriber must list the same tables")

	_, err = LoadForSubscriber(withAbsentCredentials(t, "kafka: {brokers: ${SHARDSTREAM_UNSET}}"))
	require.ErrorContains(t, err, ":2: environment variable SHARDSTREAM_UNSET is not set")
}

func TestShardsLoadWithoutOtherCredentials(t *testing.T) {
	shards, err := LoadShards(withAbsentCredentials(t, "kafka: {brokers: ${SHARDSTREAM_UNSET}}",
		`shards: {s1: {url: "postgres://db1/shop", replicas: ["postgres://standby/shop"]}}`))
	require.NoError(t, err)
	require.Equal(t, map[string]Shard{"s1": {"postgres://db1/shop", []string{"postgres://standby/shop"}}}, shards)

	_, err = LoadShards(withAbsentCredentials(t, "shards: {s1: {}}"))
	require.ErrorContains(t, err, ":3: shards.s1.url: is missing")
}

func TestAPlacementLoadsAloneOrFromAConfiguration(t *testing.T) {
	c := mustParse(t)
	for _, file := range []string{
		writeConfig(t, []byte("modulo: {shards: [s2, s1]}")),
		withAbsentCredentials(t, "placement: {modulo: {shards: [s2, s1]}}"),
	} {
		spec, err := c.LoadPlacement(file)
		require.NoError(t, err)
		require.Equal(t, []string{"s2", "s1"}, spec.Modulo.Shards)
	}
	for text, want := range map[string]string{
		"ring:\n  shards: [s3]": `:2: placement.ring.shards.0: unknown shard "s3"`,
		"rnig: {}":              `:1: placement.rnig: unknown key; did you mean "ring"?`,
		"[ring]":                ":1: placement: must be a mapping",
		"placement:":            ":1: there is no placement",
		"":                      ":1: the file is empty",
	} {
		_, err := c.LoadPlacement(writeConfig(t, []byte(text)))
		require.ErrorContains(t, err, want)
	}
}
