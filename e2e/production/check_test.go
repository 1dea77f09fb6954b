package production_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/internal/pg"
)

func TestCheckFlagsWeakTopics(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{Servers: rig.Shards(1), Stores: 1})
	report := r.Must("check")
	require.Regexp(t,
		`warning  kafka: .*\.changes \(replication factor 1\), .*\.state \(replication factor 1\) can lose records`,
		report)
	require.NotContains(t, report, "keeps")

	createTopics(t, r,
		kafka.ConfigEntry{ConfigName: "cleanup.policy", ConfigValue: "compact"},
		kafka.ConfigEntry{ConfigName: "retention.ms", ConfigValue: "3600000"},
		kafka.ConfigEntry{ConfigName: "retention.bytes", ConfigValue: "1000000"})
	var outcome rig.Outcome
	rig.Until(t, "check sees the topics", func() bool {
		outcome = r.Try("check")
		return strings.Contains(outcome.Stdout, "cleanup.policy=compact, which loses records")
	})
	require.Equal(t, 1, outcome.Status)
	require.Contains(t, outcome.Stdout, "keeps records for 1h0m0s")
	require.Contains(t, outcome.Stdout, "keeps 1000000 bytes a partition")
}

func TestCheckFlagsAPoolerInTheWay(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{Servers: rig.Shards(1), Stores: 1})
	r.Set("control.url", "%q", r.Stores["g1"].URL)
	// The usual cure for a pooler's refusal is to have it ignore what it does not know.
	sent, err := pg.Config(r.Shards["s1"].URL, map[string]string{"synchronous_commit": "", "replication": ""})
	require.NoError(t, err)
	ignoring := map[string]string{
		"ignore_startup_parameters": strings.Join(slices.Collect(maps.Keys(sent.ConnConfig.RuntimeParams)), ","),
	}
	for finding, settings := range map[string]map[string]string{
		"unsupported startup parameter": {}, "lose their settings": ignoring,
	} {
		shard, store := r.Shards["s1"], r.Stores["g1"]
		r.Set("shards.s1.url", "%q", stacktest.NewPgBouncer(t, shard.Server, shard.DB, settings))
		r.Set("control.url", "%q", stacktest.NewPgBouncer(t, store.Server, store.DB, settings))
		outcome := r.Try("check")
		require.Equal(t, 1, outcome.Status)
		require.Regexp(t, `PROBLEM  shard s1: .*pooler`, outcome.Stdout)
		require.Regexp(t, `PROBLEM  control database: .*`+finding+`.*pooler`, outcome.Stdout)
		require.Contains(t, outcome.Stdout, "ok       gsi.g1")
	}
}
