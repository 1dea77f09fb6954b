package gsi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/internal/telemetry"
	"github.com/shardstream/shardstream/schema"
)

const (
	// awaitPoll covers for notifications, which a pooler or a broken connection loses.
	awaitPoll = 500 * time.Millisecond
	// shardPatience keeps a silent shard from holding up a token that the store has passed.
	shardPatience = time.Second
)

var awaitsEnded = telemetry.Counter("token_waits_total", "Waits for a write, by how they ended: reached, woken, polled or failed.", "outcome")

// NotReached means that the time ran out before a store had a write.
type NotReached struct {
	Token schema.Token
	// Why is the likely cause.
	Why string
}

func (n NotReached) Error() string {
	return fmt.Sprintf("the index has not reached %s in time: %s", n.Token, n.Why)
}

// latestTokens keeps the highest for each shard.
func (f *Finder) latestTokens(tokens []schema.Token) (latest map[string]schema.LSN, err error) {
	if len(tokens) > 0 {
		latest = map[string]schema.LSN{}
	}
	for _, token := range tokens {
		if f.shards[token.Shard] == nil {
			return nil, bad("a token names shard %.30q; there are %q", token.Shard, f.config.ShardNames())
		}
		latest[token.Shard] = max(latest[token.Shard], token.LSN)
	}
	return latest, nil
}

func (f *Finder) awaitTokens(ctx context.Context, store *watchedStore, d *definition, tokens map[string]schema.LSN) error {
	if len(tokens) == 0 {
		return nil
	}
	return inParallel(tokens, func(shard string, lsn schema.LSN) error {
		// Any other error means a silent shard, which await knows what to do about.
		announced, err := f.shards[shard].awaitUptake(ctx, d.view.Table)
		if errors.Is(err, errNotTakenUp) {
			return NotReached{schema.Token{Shard: shard, LSN: lsn}, err.Error()}
		}
		return store.await(ctx, d, f.shards[shard], max(lsn, announced))
	})
}

// catchUp waits until the store has all that the table's shards have committed so far.
func (f *Finder) catchUp(ctx context.Context, store *watchedStore, d *definition) error {
	now := time.Now()
	return f.eachSource(d.view.Table, func(shard *watchedShard) error {
		tip, err := shard.tip.since(ctx, now)
		if err != nil {
			return shard.named(err)
		}
		announced, err := shard.awaitUptake(ctx, d.view.Table)
		if err != nil {
			return err
		}
		return store.await(ctx, d, shard, max(tip.value.LSN, announced))
	})
}

// await returns once the store's index has all that the shard committed before an LSN.
func (w *watchedStore) await(ctx context.Context, d *definition, shard *watchedShard, lsn schema.LSN) error {
	if err := w.awaiting[shard.Name].enter(); err != nil {
		return err
	}
	defer w.awaiting[shard.Name].leave()
	a := &awaiter{store: w, shard: shard, index: d, lsn: lsn, started: time.Now()}
	outcome, why := "reached", ""
	defer func() { awaitsEnded.WithLabelValues(outcome).Inc() }()
	for since := a.started.Add(-stateLife); ; {
		wake := w.listener.upcoming()
		hindrance, err := a.look(ctx, since)
		if why = cmp.Or(why, hindrance); ctx.Err() != nil && why != "" {
			err = NotReached{schema.Token{Shard: shard.Name, LSN: lsn}, why}
		}
		if err != nil {
			outcome = "failed"
		}
		if why = hindrance; err != nil || why == "" {
			return err
		}
		select {
		case <-wake.done:
			outcome, since = "woken", wake.at
		case <-time.After(awaitPoll):
			outcome, since = "polled", time.Now()
		case <-ctx.Done():
		}
	}
}

// awaiter is one wait for one write.
type awaiter struct {
	store *watchedStore
	shard *watchedShard
	index *definition
	lsn   schema.LSN
	// doubted is when the shard's tip last spoke against the store or the token, if it has.
	started, doubted time.Time
}

// look says what keeps the store from having the write, if anything, and has the shard publish progress past it.
//
// A token has no era, so its LSN alone could be met by history that a failover has since undone.
// The shard's tip, read after the token was made, shows whether the store is in the token's history.
func (a *awaiter) look(ctx context.Context, since time.Time) (hindrance string, err error) {
	index, err := a.store.index(ctx, a.index, since)
	if err != nil {
		return "", a.store.named(err)
	}
	at := index.store.Freshness(a.shard.Name)
	whole, _ := index.store.Complete(index.view.ID(), a.shard.Name)
	limited, cancel := context.WithTimeout(ctx, shardPatience)
	defer cancel()
	var tip *reply[source.Tip]
	if at.Through < a.lsn {
		// Its commit also flushes the WAL, which a write under synchronous_commit=off may still be waiting for.
		_, err = a.shard.nudge.since(limited, a.started)
	}
	if err == nil {
		// A broken connection is what a failover looks like, so it is no reason to do without.
		err = retry.For(limited, 0, func() (err error) {
			tip, err = a.shard.tip.since(limited, cmp.Or(a.doubted, a.started))
			return err
		})
	}
	switch {
	case !whole:
		return "it is loading or paused", nil
	case err != nil && (at.Through < a.lsn || !a.doubted.IsZero() || ctx.Err() != nil):
		return "the shard does not answer", nil
	case err != nil:
		return "", nil
	case tip.value.LSN < a.lsn:
		a.doubted = time.Now()
		return "the shard's WAL ends before that, so the token is another server's, or a failover has lost the write", nil
	case !tip.value.Follows(at.Era, at.Beat, at.Through):
		a.doubted = time.Now()
		return "the shard's history has changed, and the index has yet to follow", nil
	case at.Through < a.lsn:
		return "it is behind; see `shardstream status`", nil
	}
	return "", nil
}
