package stream_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

// newFleet has a user on each shard. Its server is its own, since it would use up the shared one's connections.
func newFleet(t *testing.T, shards int) *pipeline {
	server := stacktest.NewPostgres(t, stack.PostgresOptions{})
	p := newPipeline(t, rig.Options{Servers: slices.Repeat([]*stack.Postgres{server}, shards)})
	for i := 1; i <= shards; i++ {
		p.Shards[fmt.Sprint("s", i)].Exec(insert("users", i, i))
	}
	return p
}

// awaitSpread waits until each process reads as many shards as the others.
func (p *pipeline) awaitSpread(processes ...*rig.Process) {
	p.T.Helper()
	each := len(p.Shards) / len(processes)
	rig.Until(p.T, fmt.Sprintf("each process reads %d shards", each), func() bool {
		return !slices.ContainsFunc(processes, func(process *rig.Process) bool {
			return int(process.Metric("shardstream_capture_reading")) != each
		})
	})
}

// sumOverShards adds up a query of one number.
func (p *pipeline) sumOverShards(sql string) (sum int) {
	for _, shard := range p.Shards {
		sum += rig.Value[int](shard, sql)
	}
	return sum
}

// readers counts the shards of each process that status names.
func (p *pipeline) readers() []int {
	var status struct{ Shards []struct{ Reader string } }
	require.NoError(p.T, json.Unmarshal([]byte(p.Try("status", "--json").Stdout), &status))
	counts := map[string]int{}
	for _, shard := range status.Shards {
		if shard.Reader != "" {
			counts[shard.Reader]++
		}
	}
	return slices.Sorted(maps.Values(counts))
}

func sumOfMetric(name string, processes ...*rig.Process) (sum float64) {
	for _, process := range processes {
		sum += process.Metric("shardstream_" + name)
	}
	return sum
}
