package advise

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/parallel"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

const (
	pageBytes    = 8 << 10
	shardsAtOnce = 4
	// leastPages are read of any table, however small its part of the shard.
	leastPages = 32
	// A sample's estimate of a tenant counts only if it rests on trustedPages. With fewer, the tenants that look the
	// largest are mostly those that were lucky to be met.
	trustedPages = 4
	// maxRecords is the most that is read of the topic. A window that has more is shortened.
	maxRecords = 2_000_000
	// measureTimeout is for one shard's sample, and for reading the topic.
	measureTimeout = 2 * time.Minute
)

// measure fills in the tenants, and leaves out of the members any shard that could not take them.
func (a *adviser) measure(ctx context.Context, p *pipeline.Pipeline) error {
	var mu sync.Mutex
	tables := map[string][]string{}
	err := parallel.Each(a.members, shardsAtOnce, func(name string) error {
		sample, err := sampleShard(ctx, p.Config, p.Shards[name], a.SampleMB)
		mu.Lock()
		defer mu.Unlock()
		tables[name], a.leastTrusted[name] = sample.tables, trustedPages*pageBytes*sample.grain
		for _, found := range sample.sizes {
			a.add(name, found.Key, load{size: found.Bytes})
		}
		return blame.On("shard "+name, err)
	})
	if err != nil {
		return err
	}
	for _, name := range slices.Clone(a.members) {
		if len(tables[name]) == 0 {
			a.leaveOut(name, "it has no sharded table: give it the schema, and run `shardstream setup`")
		}
	}
	if a.By == BySize {
		return nil
	}
	if err := a.countWrites(ctx, p); err != nil {
		return fmt.Errorf("count the recent writes (--by size does without them): %w", err)
	}
	return nil
}

type shardSample struct {
	tables []string
	sizes  []source.KeySize
	// grain is how many pages one that was read stands for. It is 0 if all were read.
	grain float64
}

// sampleShard reads the same share of each sharded table, so that the number of tables hardly adds to the cost.
func sampleShard(
	ctx context.Context, cfg *config.Config, shard *source.Shard, megabytes int,
) (sample shardSample, err error) {
	ctx, cancel := context.WithTimeout(ctx, measureTimeout)
	defer cancel()
	catalogue, err := shard.Describe(ctx, cfg, source.Pick{})
	if err != nil {
		return sample, err
	}
	var shapes []*source.Shape
	for _, table := range lists.Keys(catalogue) {
		switch shape := catalogue[table][0]; {
		case shape.Kind == schema.PerSchema:
			return sample, fmt.Errorf("table %s has a schema for each tenant, and a move cannot carry those", table)
		case shape.Kind == schema.Sharded && shape.Column(shape.ShardKey) != nil && !shape.LeftOut:
			shapes, sample.tables = append(shapes, shape), append(sample.tables, table)
		}
	}
	total, err := shard.Pages(ctx, shapes...)
	if err != nil {
		return sample, err
	}
	for _, shape := range shapes {
		pages, err := shard.Pages(ctx, shape)
		if err != nil {
			return sample, err
		}
		share := min(1, max(float64(megabytes)*(1<<20)/pageBytes/total, leastPages/pages))
		sizes, err := shard.SampleKeys(ctx, shape, share)
		if err != nil {
			return sample, blame.On("table "+shape.Name, err)
		}
		sample.sizes = append(sample.sizes, sizes...)
		if share < 1 {
			sample.grain = max(sample.grain, 1/share)
		}
	}
	return sample, nil
}

// countWrites counts each key's changes in the topic's recent records, which costs the shards nothing.
func (a *adviser) countWrites(ctx context.Context, p *pipeline.Pipeline) error {
	ctx, cancel := context.WithTimeout(ctx, measureTimeout)
	defer cancel()
	spans, window, err := recentSpans(ctx, p.Kafka, a.Window)
	if err != nil {
		return err
	}
	a.WindowSeconds = window.Seconds()
	sharded := map[string]bool{}
	for partition, span := range spans {
		err := p.Kafka.ReadSpan(ctx, p.Kafka.Changes, partition, span, func(record *broker.Record) error {
			table, key := writtenTable(record), string(record.Key)
			if _, known := sharded[table]; !known {
				entry, _ := p.Config.Table(table)
				sharded[table] = entry.ShardKey != ""
			}
			// A tenant that has moved since brings its writes along.
			if owner, placed := a.current.Owner(key); placed && sharded[table] && !schema.IsLocalKey(key) {
				a.add(owner, key, load{writes: 1})
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// writtenTable names the table of a record that stands for one write of the application's, and is otherwise empty.
func writtenTable(record *broker.Record) (table string) {
	for name, value := range record.Headers() {
		switch string(name) {
		case schema.HeaderTable:
			table = string(value)
		case schema.HeaderBackfill, schema.HeaderRepair, schema.HeaderControl, schema.HeaderOmitted:
			return "" // a whole row follows one that omits columns
		case schema.HeaderPiece:
			if piece, _ := schema.ParsePiece(value); piece.Index > 0 {
				return ""
			}
		}
	}
	return table
}

// recentSpans halves the window until it has few enough records.
func recentSpans(
	ctx context.Context, kafka *broker.Client, window time.Duration,
) ([]broker.Span, time.Duration, error) {
	for ; ; window /= 2 {
		now := time.Now()
		spans, err := kafka.SpansBetween(ctx, kafka.Changes, now.Add(-window), now.Add(time.Hour))
		var records int64
		for _, span := range spans {
			records += span.Next - span.First
		}
		if err != nil || records <= maxRecords || window < 2*time.Second {
			return spans, window, err
		}
	}
}
