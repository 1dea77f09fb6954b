package placement_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/schema/placement"
)

func compile(t *testing.T, body string) *placement.Routes {
	t.Helper()
	var routing placement.Routing
	require.NoError(t, json.Unmarshal([]byte(body), &routing))
	routes, err := routing.Compile()
	require.NoError(t, err)
	return routes
}

func TestReadsAndWritesSwitchUnitByUnit(t *testing.T) {
	routes := compile(t, `{"epoch": 4, "shards": ["a"], "placement": {"modulo": {"shards": ["a"]}},
		"move": {"id": 2, "shards": ["a", "b", "c", "d"], "placement": {"modulo": {"shards": ["a", "b", "c", "d"]}},
		         "buckets": 1, "reads": [{"from": "a", "to": "b", "bucket": 0}],
		         "writes": [{"from": "a", "to": "c", "bucket": 0}]}}`)
	for key, want := range map[string]string{"0": "aa", "1": "ba", "2": "cc", "3": "aa", "x": ""} {
		read, _ := routes.ReadOwner(key)
		write, placed := routes.WriteOwner(key)
		require.Equal(t, want, read+write, key)
		require.Equal(t, want != "", placed)
	}
}

func TestUnitsAreExactlyThoseThatKeysFallIn(t *testing.T) {
	const ranges = `{"ranges": {"type": "integer", "spans": [{"shard": "a"}, {"from": "%d", "shard": "%s"}]}}`
	for _, specs := range [][2]string{
		{`{"ring": {"shards": ["a", "b"]}}`, `{"ring": {}}`},
		{`{"modulo": {"shards": ["a", "b"]}}`, `{"modulo": {"shards": ["a", "b", "c", "d"]}}`},
		{fmt.Sprintf(ranges, 500, "b"), fmt.Sprintf(ranges, 300, "c")},
		{`{"modulo": {"shards": ["a", "b"]}}`, `{"ring": {}}`},
		{`{"ring": {}, "directory": {"1": "a"}}`, `{"ring": {}, "directory": {"1": "b"}}`},
	} {
		routes := compile(t, fmt.Sprintf(`{"shards": ["a", "b", "c", "d"], "placement": %s,
			"move": {"shards": ["a", "b", "c", "d"], "placement": %s, "buckets": 3}}`, specs[0], specs[1]))
		met, listed := map[placement.Unit]bool{}, map[placement.Unit]bool{}
		for key := range 2000 {
			if unit, moving := routes.Unit(strconv.Itoa(key)); moving {
				met[unit] = true
			}
		}
		for _, unit := range routes.Units() {
			listed[unit] = true
		}
		require.NotEmpty(t, met)
		require.Equal(t, met, listed, specs)
	}
}

func TestARefusalNamesTheOwnerAndTheEpoch(t *testing.T) {
	message := fmt.Sprintf(placement.NotOwnerFormat, "eu-2", "17")
	refusal, ok := placement.AsNotOwner(fmt.Errorf("insert: %w", &pgconn.PgError{
		Code: placement.NotOwnerState, Message: message,
	}))
	require.True(t, ok)
	require.Equal(t, placement.NotOwner{Owner: "eu-2", Epoch: 17}, refusal)
	for _, other := range []error{nil, errors.New(message), &pgconn.PgError{Code: "22P02", Message: message}} {
		_, ok := placement.AsNotOwner(other)
		require.False(t, ok)
	}
}
