package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// Filter is what a Subscription receives.
type Filter struct {
	// Name tells this program's backfills from others'. It has lower-case letters, digits, _ and -.
	Name string
	// Tables are named as in the configuration. None means all, with those that a pattern matches later.
	Tables []string
	// Keys are shard keys as Postgres prints them. None means all. They do not narrow reference tables.
	// A local row has no shard key, so it is received only if there are none.
	Keys []string
	// SweepsRegions says that the handler tests Sweep.Regions. A partition that is attached, dropped or truncated then
	// costs only that partition's rows. Otherwise the subscription asks for the whole table again.
	SweepsRegions bool
}

// Subscription gives a program of your own the changes of a pipeline, on the loop that keeps the built-in targets.
// Without checkpoints it starts at the oldest record that Kafka has.
type Subscription struct {
	consumer Consumer
	shards   source.Shards
	target   *subscriber
	tracker  *checkpoint.Tracker
}

var subscriberName = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]*$`)

// Subscribe reads a pipeline's configuration file, and connects on demand.
// Of the file's variables it needs only those for Kafka and the shards.
func Subscribe(configFile string, filter Filter, handler Handler) (*Subscription, error) {
	cfg, err := config.LoadForSubscriber(configFile)
	if err != nil {
		return nil, err
	}
	if !subscriberName.MatchString(filter.Name) {
		return nil, errors.New("a subscription needs a name of lower-case letters, digits, _ and -")
	}
	s := &Subscription{consumer: Consumer{Config: cfg, Log: zerolog.Nop()}}
	filter.Tables = slices.Clone(filter.Tables)
	for i, table := range filter.Tables {
		if filter.Tables[i], err = cfg.ResolveTable(table); err != nil {
			return nil, err
		}
	}
	if len(filter.Tables) == 0 {
		filter.Tables, s.consumer.Takes = cfg.TableNames(), cfg.Captures
	}
	if s.consumer.Kafka, err = broker.New(cfg); err != nil {
		return nil, err
	}
	if s.shards, err = source.OpenAll(cfg); err != nil {
		s.consumer.Kafka.Close()
		return nil, err
	}
	s.target = newSubscriber(s, filter, handler)
	s.tracker = checkpoint.NewTracker(s.target.Name())
	s.consumer.Target, s.consumer.Tracker = s.target, s.tracker
	return s, nil
}

// Close closes its connections, once Run has returned.
func (s *Subscription) Close() {
	s.shards.Close()
	s.consumer.Kafka.Close()
}

// Run reads every partition and calls the handler, until the context ends or there is an error.
// Called again, it goes on from the handler's checkpoints, except after [ErrLogLost].
func (s *Subscription) Run(ctx context.Context) error { return s.consumer.ReadAll(ctx) }

// Backfill asks the shards to publish the existing rows, as changes with Op Read. Sweeps follow them, for the rows that
// no longer exist. No target or other subscription gets these. After a gap in a shard's history, Run asks by itself.
// Changes with Op Read can also come unasked, from a backfill that is for everyone.
func (s *Subscription) Backfill(ctx context.Context) error {
	for _, shard := range s.sources() {
		tables, err := s.tables(ctx, shard)
		if err != nil {
			return err
		}
		if err := s.backfill(ctx, shard, tables); err != nil {
			return err
		}
	}
	return nil
}

// tables lists those of the subscription's that a shard may have, or that it has had rows of and has since lost.
func (s *Subscription) tables(ctx context.Context, shard *source.Shard) ([]string, error) {
	if s.consumer.Takes == nil {
		return s.target.Tables, nil
	}
	tables, err := source.Shards{shard.Name: shard}.Tables(ctx, s.consumer.Config)
	for _, state := range s.tracker.Stored() {
		tables = append(tables, lists.Map(state.Views, plainTable)...)
	}
	return lists.Union(tables), err
}

func (s *Subscription) backfill(ctx context.Context, shard *source.Shard, tables []string) error {
	var scopes []schema.Scope
	for _, table := range tables {
		if slices.Contains(source.ShardsOf(s.consumer.Config, table), shard.Name) {
			scopes = append(scopes, schema.Scope{Table: table, Keys: s.target.keysOf(table), Target: s.target.Name()})
		}
	}
	_, err := shard.RequestBackfills(ctx, scopes...)
	return blame.On("shard "+shard.Name, err)
}

// Barrier returns once the handler has stored all that was committed before the call, and all that this subscription's
// backfills publish. Run must be running, and the handler itself must not call it.
//
// If a table cannot be captured for now, Barrier waits for it when the file or the filter names it,
// and does not when only a pattern matches it.
func (s *Subscription) Barrier(ctx context.Context) error {
	for _, shard := range s.sources() {
		if err := s.barrier(ctx, shard); err != nil {
			return fmt.Errorf("shard %s: %w", shard.Name, pg.NotSetUp(err))
		}
	}
	return nil
}

// barrierPoll is the longest pause between two looks at a shard.
const barrierPoll = 50 * time.Millisecond

func (s *Subscription) barrier(ctx context.Context, shard *source.Shard) error {
	heartbeat := source.HeartbeatWait{Shard: shard}
	if err := retry.Poll(ctx, barrierPoll, func() (bool, error) { return heartbeat.Check(ctx) }); err != nil {
		return err
	}
	return retry.Poll(ctx, barrierPoll, func() (done bool, err error) {
		losses := s.tracker.Stored().Losses(shard.Name)
		open, err := shard.OpenBackfills(ctx)
		ours := func(b source.Backfill) bool { return b.Target == s.target.Name() }
		if err != nil || slices.ContainsFunc(open, ours) {
			return false, err
		}
		if _, err := s.tracker.Barrier(ctx, shard); err != nil {
			return false, err
		}
		err = s.awaitUnpaused(ctx, shard.Name)
		// If the way to the barrier led through a gap, another backfill has been queued since the look above.
		stored := s.tracker.Stored()
		return stored.Losses(shard.Name) == losses && !stored.AwaitsQueued(shard.Name), err
	})
}

// awaitUnpaused waits while the shard cannot capture a named table, or has yet to publish a new one.
func (s *Subscription) awaitUnpaused(ctx context.Context, shard string) error {
	var problem string
	err := s.tracker.Await(ctx, func(stored checkpoint.Set) bool {
		problem = ""
		for _, from := range stored.Sources(shard) {
			for _, id := range from.Missing {
				reason := from.Problem(id)
				if slices.Contains(s.target.Tables, plainTable(id)) || source.IsAwaitingLock(reason) {
					problem = cmp.Or(problem, reason)
				}
			}
		}
		return problem == ""
	})
	return blame.On(problem, err)
}

// sources are the shards that the tables are captured from.
func (s *Subscription) sources() []*source.Shard {
	cfg := s.consumer.Config
	return lists.Filter(slices.Collect(maps.Values(s.shards)), func(shard *source.Shard) bool {
		return s.consumer.Takes != nil && cfg.HasPatterns() ||
			slices.ContainsFunc(s.target.Tables, func(table string) bool { return shard.Captures(cfg, table) })
	})
}
