package rig

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/sink"
)

// Subscriber is a program that keeps every table's rows in memory, as docs/records.md tells one to.
type Subscriber struct {
	*sink.Subscription
	rig          *Rig
	testsRegions bool
	// Stop ends it, as the end of the test does.
	Stop func()

	mu          sync.Mutex
	checkpoints map[int]sink.Checkpoint
	// rows are by table, and then by identity.
	rows map[string]map[string]heldRow
	// latest is the version of the last change that it was given.
	latest map[tablePartition]int64
}

type heldRow struct {
	Change
	key       string
	partition int
	version   int64
}

type tablePartition struct {
	table     string
	partition int
}

// Subscribe starts a subscription to all tables, which goes on from its checkpoints after an error.
func (r *Rig) Subscribe(name string) *Subscriber {
	r.T.Helper()
	return r.SubscribeWith(r.ConfigPath(), name)
}

// SubscribeWith is Subscribe with another configuration file.
func (r *Rig) SubscribeWith(configPath, name string) *Subscriber {
	r.T.Helper()
	return r.subscribe(configPath, sink.Filter{Name: name})
}

// SubscribeToRegions is Subscribe for a handler that says that it tests sink.Sweep.Regions.
func (r *Rig) SubscribeToRegions(name string) *Subscriber {
	r.T.Helper()
	return r.subscribe(r.ConfigPath(), sink.Filter{Name: name, SweepsRegions: true})
}

func (r *Rig) subscribe(configPath string, filter sink.Filter) *Subscriber {
	r.T.Helper()
	s := &Subscriber{
		rig: r, testsRegions: filter.SweepsRegions, checkpoints: map[int]sink.Checkpoint{},
		rows: map[string]map[string]heldRow{}, latest: map[tablePartition]int64{},
	}
	var err error
	s.Subscription, err = sink.Subscribe(configPath, filter, s)
	require.NoError(r.T, err)
	ctx, cancel := context.WithCancel(r.T.Context())
	var running sync.WaitGroup
	running.Go(func() {
		retry.Supervise(ctx, func() error { return s.Run(ctx) }, func(err error) {
			r.T.Log("the subscription has stopped:", err)
		})
	})
	s.Stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		s.Close()
	})
	r.T.Cleanup(s.Stop)
	return s
}

// Checkpoints is a part of sink.Handler.
func (s *Subscriber) Checkpoints(context.Context) ([]sink.Checkpoint, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.checkpoints)), nil
}

// Apply is a part of sink.Handler. It fails the test if a change comes twice, or out of order.
func (s *Subscriber) Apply(_ context.Context, batch *sink.Batch) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, work := range batch.Work {
		table := work.View.Table
		if s.rows[table] == nil {
			s.rows[table] = map[string]heldRow{}
		}
		for _, change := range work.Changes {
			s.apply(table, change)
		}
		for _, sweep := range work.Sweeps {
			maps.DeleteFunc(s.rows[table], func(identity string, row heldRow) bool {
				return row.sweptBy(sweep) && (!s.testsRegions || sweep.Regions.Holds(identity))
			})
		}
	}
	for _, checkpoint := range batch.Checkpoints {
		checkpoint.Ledger = slices.Clone(checkpoint.Ledger)
		s.checkpoints[checkpoint.Partition] = checkpoint
	}
	return nil
}

func (s *Subscriber) apply(table string, change *sink.Change) {
	stream := tablePartition{table, change.Partition}
	if latest, seen := s.latest[stream]; seen && change.Version <= latest {
		s.rig.T.Errorf("the subscriber was given version %d of %v after %d", change.Version, stream, latest)
	}
	s.latest[stream] = change.Version
	row := heldRow{key: string(change.Key), partition: change.Partition, version: change.Version}
	if err := decode(change.Value, &row.Change); err != nil {
		s.rig.T.Errorf("the subscriber was given a change of %s that is not JSON: %v", table, err)
	}
	identity := string(change.Table.AppendIdentity(nil, change.Row()))
	s.rows[table][identity] = row
	if change.After == nil {
		delete(s.rows[table], identity)
	}
}

func (row heldRow) sweptBy(sweep sink.Sweep) bool {
	return row.partition == sweep.Partition && row.version < sweep.Below &&
		(sweep.Source == "" || row.Source.Shard == sweep.Source) &&
		(len(sweep.Keys) == 0 || slices.Contains(sweep.Keys, row.key))
}

// RequireRight waits at a barrier, and requires that the subscriber has the shards' rows and no others.
func (s *Subscriber) RequireRight() {
	r := s.rig
	r.T.Helper()
	ctx, cancel := context.WithTimeout(r.T.Context(), Timeout)
	defer cancel()
	// The barrier is retried, because the subscription's connections may have been broken by an earlier fault.
	err := s.Barrier(ctx)
	for tries := 0; err != nil && ctx.Err() == nil && tries < 10; tries++ {
		err = s.Barrier(ctx)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	require.NoError(r.T, err, "the checkpoint of its first partition: %s", s.checkpoints[0].Ledger)
	tables := r.capturedTables(r.Config())
	for name := range s.rows {
		if tables[name].name == "" {
			tables[name] = table{name: name}
		}
	}
	for name, t := range tables {
		var held []Change
		for _, row := range s.rows[name] {
			held = append(held, row.Change)
		}
		expected, actual := r.recordLines(t, held)
		r.RequireSameLines("the subscriber's "+name, expected, actual)
	}
}
