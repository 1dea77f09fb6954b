package admin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/conflict"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/reshard"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// Progress is told what a long command is waiting for, and how much of that is done, from 0 to 1.
type Progress func(waitingFor string, done float64)

// Awaited is what a wait covers.
type Awaited struct {
	Targets []managed.Target
	// Tables narrows it, unless there are none.
	Tables []string
	// Views picks the views. If it is nil, they are those that users read, with those that new tables are yet to get.
	Views func(sink.View) bool
	// Stuck, if set, is how long a table may be held up by an error or a lock before it counts as Paused.
	Stuck time.Duration
}

// Paused gives the reason for each table whose views cannot catch up until an operator acts. All others have.
type Paused map[string]string

func (p Paused) Error() string { return strings.Join(slices.Sorted(maps.Values(p)), "\n") }

// Wait returns once all that was committed before the call, backfills included, is visible in every target.
func (p *Pipeline) Wait(ctx context.Context, progress Progress) error {
	return p.WaitFor(ctx, Awaited{Targets: p.Targets}, progress)
}

// WaitFor is Wait for some views of some targets. It outlasts servers that are down, until the context ends.
func (p *Pipeline) WaitFor(ctx context.Context, awaited Awaited, progress Progress) error {
	w := &waiter{Pipeline: p, awaited: awaited, progress: progress, marks: map[string]mark{}, paused: Paused{}}
	w.requests = w.newRequests()
	// One shard's changes can ask another for a backfill, so all pass the first step before any takes the second.
	if err := w.eachShard(ctx, w.awaitChanges); err != nil {
		return err
	}
	if err := w.eachShard(ctx, w.awaitShard); err != nil {
		return err
	}
	g, targets := errgroup.WithContext(ctx)
	for _, target := range awaited.Targets {
		g.Go(func() error { return blame.On(target.Name(), w.awaitTarget(targets, target)) })
	}
	if err := g.Wait(); err != nil {
		return err
	}
	if err := w.eachShard(ctx, w.compareBackfilled); err != nil || len(w.paused) == 0 {
		return err
	}
	return w.paused
}

func (w *waiter) eachShard(ctx context.Context, step func(context.Context, *source.Shard) error) error {
	g, ctx := errgroup.WithContext(ctx)
	for _, shard := range w.Shards {
		g.Go(func() error { return blame.On("shard "+shard.Name, step(ctx, shard)) })
	}
	return g.Wait()
}

// covers tells whether a table is awaited, and has not been given up on.
func (w *waiter) covers(table string) bool {
	_, givenUp := w.givenUp.Load(table)
	return !givenUp && (len(w.awaited.Tables) == 0 || slices.Contains(w.awaited.Tables, table))
}

// stuck is the pending of a table that an error or a lock holds up. It gives up on one that has been for too long.
func (w *waiter) stuck(table, what string) error {
	since, _ := w.stuckSince.LoadOrStore(table, time.Now())
	if w.awaited.Stuck > 0 && time.Since(since.(time.Time)) > w.awaited.Stuck {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.paused[table] = what
		w.givenUp.Store(table, true)
	}
	return pending{what: what}
}

// mark is a heartbeat that a target has to reach.
type mark struct {
	era  uint64
	beat int64
}

func (m mark) reachedBy(target sink.Target, standing checkpoint.Set, shard string) error {
	if at := standing.Freshness(shard); at.Era < m.era || at.Beat < m.beat {
		return pending{what: fmt.Sprintf("%s is catching up with %s; is `shardstream run` running its role?", target.Name(), shard)}
	}
	return nil
}

type waiter struct {
	*Pipeline
	awaited  Awaited
	progress Progress
	// requests has one for each shard, unless there is only one.
	requests map[string]*conflict.Request
	// stuckSince and givenUp are by table.
	stuckSince, givenUp sync.Map

	mu       sync.Mutex
	paused   Paused
	marks    map[string]mark
	reported time.Time
}

// pending is a condition that does not hold yet.
type pending struct {
	what string
	done float64
}

func (p pending) Error() string { return p.what }

// hopeless is an error that waiting cannot mend.
type hopeless struct{ error }

func (h hopeless) Unwrap() error { return h.error }

// longestCheck still lets a wait get past a connection that has gone silent.
const longestCheck = 2 * time.Minute

// poll repeats a check, more slowly as it goes on, until it gives no error.
// One that runs out of time gets twice as much, or a server that is merely slow would never be heard.
func (w *waiter) poll(ctx context.Context, check func(context.Context) error) error {
	var last error
	for started, limit := time.Now(), askTimeout; ; {
		limited, cancel := context.WithTimeout(ctx, limit)
		err := check(limited)
		if limited.Err() != nil {
			limit = min(2*limit, longestCheck)
		}
		cancel()
		if _, final := errors.AsType[hopeless](err); err == nil || final || errors.Is(err, pg.ErrNotSetUp) {
			return err
		}
		if ctx.Err() == nil || last == nil {
			last = err
		}
		w.report(last)
		if retry.Sleep(ctx, min(200*time.Millisecond, 2*time.Millisecond+time.Since(started)/10)) != nil {
			return fmt.Errorf("gave up waiting: %w", last)
		}
	}
}

func (w *waiter) report(cause error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.progress != nil && time.Since(w.reported) > 200*time.Millisecond {
		known, _ := errors.AsType[pending](cause)
		w.progress(cause.Error(), known.done)
		w.reported = time.Now()
	}
}

// awaitChanges returns once the backfills that the shard's commits and DDL call for are queued, here or on other shards.
func (w *waiter) awaitChanges(ctx context.Context, shard *source.Shard) error {
	if len(w.requests) > 0 {
		// A shard whose capture has yet to upgrade its schema takes no request.
		if err := w.awaitComparison(ctx, shard); !pg.Missing(err) {
			return err
		}
	}
	_, err := w.nextBeat(ctx, shard)
	return err
}

// awaitShard leaves a mark that follows the sweeps of the shard's queued backfills.
func (w *waiter) awaitShard(ctx context.Context, shard *source.Shard) error {
	var state source.State
	err := w.poll(ctx, func(ctx context.Context) (err error) {
		state, err = shard.State(ctx)
		return err
	})
	if err == nil && !state.Paused {
		if err = w.awaitBackfills(ctx, shard); err == nil {
			state, err = w.nextBeat(ctx, shard)
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.marks[shard.Name] = (mark{state.Era, state.Beat}); state.Paused {
		w.marks[shard.Name] = mark{}
	}
	return err
}

// nextBeat waits for two, since the first may have looked at the catalogue before the call.
func (w *waiter) nextBeat(ctx context.Context, shard *source.Shard) (state source.State, err error) {
	goal, woken := int64(-1), int64(-1)
	err = w.poll(ctx, func(ctx context.Context) (err error) {
		if state, err = shard.State(ctx); err != nil || state.Paused {
			return err
		}
		if goal < 0 {
			goal = state.Beat + 2
		}
		if state.Beat >= goal {
			return nil
		}
		if woken != state.Beat {
			if err := shard.Send(ctx, shard, source.Signal{Wake: true}); err != nil {
				return err
			}
			woken = state.Beat
		}
		return awaitingCapture(shard, state, "no heartbeat from "+shard.Name)
	})
	return state, err
}

// awaitingCapture adds the likely cause to what a shard's capture has not done yet.
func awaitingCapture(shard *source.Shard, state source.State, what string) pending {
	if state.Error != "" {
		return pending{what: fmt.Sprintf("capture of %s has stopped: %s", shard.Name, state.Error)}
	}
	return pending{what: what + "; is `shardstream run` capturing it?"}
}

func (w *waiter) awaitBackfills(ctx context.Context, shard *source.Shard) error {
	last := int64(-1)
	return w.poll(ctx, func(ctx context.Context) error {
		open, err := shard.OpenBackfills(ctx)
		// No target waits for a move's copy, which may be paused.
		open = slices.DeleteFunc(open, func(b source.Backfill) bool { return reshard.IsCopy(b) || !w.covers(b.Table) })
		if err != nil || len(open) == 0 {
			return err
		}
		if last < 0 {
			last = open[len(open)-1].ID
		}
		if open[0].ID > last {
			return nil
		}
		b := open[max(0, slices.IndexFunc(open, func(b source.Backfill) bool { return b.Error == "" && b.ID <= last }))]
		if b.Error != "" {
			return w.stuck(b.Table, fmt.Sprintf("the backfill of %s from %s is failing: %s", b.Table, shard.Name, b.Error))
		}
		return pending{fmt.Sprintf("backfilling %s from %s", b.Table, shard.Name), b.Progress.Fraction()}
	})
}
