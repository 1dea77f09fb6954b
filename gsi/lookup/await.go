package lookup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/gsi/internal/traffic"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/internal/telemetry"
	"github.com/shardstream/shardstream/schema"
)

// awaitPoll is how often a wait looks for itself, in case a pooler or a broken connection has lost a notification.
const awaitPoll = 500 * time.Millisecond

var waitsEnded = telemetry.Counter("token_waits_total",
	"Waits for a write, by how they ended: reached, woken, polled or failed.", "outcome")

// NotReached means that the time ran out before a store had a write.
type NotReached struct {
	Token schema.Token
	// Why is the likely cause.
	Why string
}

func (n NotReached) Error() string {
	return fmt.Sprintf("the index has not reached %s in time: %s", n.Token, n.Why)
}

// Tokens has the LSN to wait for on each shard.
type Tokens map[string]schema.LSN

// CheckTokens refuses a token of an unknown shard, and keeps the highest of each shard.
func (f *Finder) CheckTokens(tokens []schema.Token) (highest Tokens, err error) {
	if len(tokens) > 0 {
		highest = Tokens{}
	}
	for _, token := range tokens {
		if f.Shards[token.Shard] == nil {
			return nil, BadQueryf("a token names shard %.30q; there are %q", token.Shard, f.config.ShardNames())
		}
		highest[token.Shard] = max(highest[token.Shard], token.LSN)
	}
	return highest, nil
}

func (f *Finder) awaitTokens(ctx context.Context, w *watchedStore, d *index.Definition, tokens Tokens) error {
	if len(tokens) == 0 {
		return nil
	}
	return inParallel(tokens, func(shard string, lsn schema.LSN) error {
		end := lsn
		for _, table := range d.Tables() {
			// Any other error means that the shard is silent. The store may have the write anyway, as awaitLSN finds
			// out.
			captureStart, err := f.watched[shard].awaitCaptureStart(ctx, table)
			if errors.Is(err, errNotCapturedYet) {
				return NotReached{schema.Token{Shard: shard, LSN: lsn}, err.Error()}
			}
			end = max(end, captureStart)
		}
		return w.awaitLSN(ctx, d, f.watched[shard], end)
	})
}

// awaitLSN returns once the store's index has all that the shard committed before an LSN.
func (w *watchedStore) awaitLSN(ctx context.Context, d *index.Definition, shard *watchedShard, lsn schema.LSN) error {
	if err := w.tokenWaiters[shard.Name].Enter(); err != nil {
		return err
	}
	defer w.tokenWaiters[shard.Name].Leave()
	wait := &tokenWait{store: w, shard: shard, definition: d, lsn: lsn, started: time.Now()}
	outcome, lastObstacle := "reached", ""
	defer func() { waitsEnded.WithLabelValues(outcome).Inc() }()
	for since := wait.started.Add(-stateMaxAge); ; {
		notification := w.NextNotification()
		obstacle, err := wait.check(ctx, since)
		// A check that the deadline cut short blames whichever server it was asking, so the one before knows better.
		if why := cmp.Or(lastObstacle, obstacle); ctx.Err() != nil && why != "" {
			err = NotReached{schema.Token{Shard: shard.Name, LSN: lsn}, why}
		}
		if err != nil {
			outcome = "failed"
		}
		if err != nil || obstacle == "" {
			return err
		}
		lastObstacle = obstacle
		select {
		case <-notification.Done:
			outcome, since = "woken", notification.At
		case <-time.After(awaitPoll):
			outcome, since = "polled", time.Now()
		case <-ctx.Done():
		}
	}
}

// tokenWait is one wait for one write.
type tokenWait struct {
	store      *watchedStore
	shard      *watchedShard
	definition *index.Definition
	lsn        schema.LSN
	started    time.Time
	// contradicted is when the shard's WAL end last disagreed with the store or the token, if it ever has.
	// From then on the wait needs a newer WAL end, and cannot succeed without one.
	contradicted time.Time
}

// check says what keeps the store from having the write, if anything, and asks the shard to publish progress past it.
//
// A token has no era, so the store could have passed its LSN in a history that a failover has since undone.
// The shard's WAL end, read after the token was made, shows whether the store is in the token's history.
func (t *tokenWait) check(ctx context.Context, since time.Time) (obstacle string, err error) {
	ix, err := t.store.stateOf(ctx, t.definition, since)
	if err != nil {
		return "", t.store.Blame(err)
	}
	at := ix.checkpoints.Freshness(t.shard.Name)
	complete := ix.hasAllRowsOf(t.shard.Name)
	limited, cancel := context.WithTimeout(ctx, ShardTimeout)
	defer cancel()
	var end traffic.Reply[source.WALEnd]
	if at.Through < t.lsn {
		// The request's commit also flushes the WAL, which a write under synchronous_commit=off may be waiting for.
		_, err = t.shard.progressRequest.Since(limited, t.started)
	}
	if err == nil {
		// A broken connection is just what a failover looks like, so one error is no reason to skip this.
		err = retry.For(limited, 0, func() (err error) {
			end, err = t.shard.walEnd.Since(limited, cmp.Or(t.contradicted, t.started))
			return err
		})
	}
	switch {
	case !complete:
		return "it is loading or paused", nil
	case err != nil && (at.Through < t.lsn || !t.contradicted.IsZero() || ctx.Err() != nil):
		return "the shard does not answer", nil
	case err != nil:
		return "", nil // the store has passed the LSN, and a silent shard should not make its rows unreadable
	case end.Value.LSN < t.lsn:
		t.contradicted = time.Now()
		return "the shard's WAL ends before that, so the token is another server's, " +
			"or a failover has lost the write", nil
	case !end.Value.Follows(at.Era, at.Beat, at.Through, at.Time):
		t.contradicted = time.Now()
		return "the shard has restarted or its history has changed, and the index has yet to follow", nil
	case at.Through < t.lsn:
		return "it is behind; see `shardstream status`", nil
	}
	return "", nil
}
