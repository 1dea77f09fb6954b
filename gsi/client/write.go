package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shardstream/shardstream/schema/placement"
)

const (
	// refusalTimeout bounds the retries of a read or write whose key no shard takes.
	refusalTimeout = 30 * time.Second
	longestPause   = 100 * time.Millisecond
)

// The errors that Write can give besides those of the transaction itself.
var (
	ErrOutcomeUnknown = errors.New("the transaction may or may not have committed")
	ErrNoToken        = errors.New("the transaction has committed, but its token could not be read")
)

// Write runs a transaction on the shard that owns a key, and gives its token.
//
// If a shard refuses it with NOT_OWNER, nothing has committed, and it runs again on the new owner;
// so work must return the errors of its statements, and have no other effects.
// No other error makes it run again.
//
// The transaction has run a statement by the time work is called,
// so choose another isolation level through RouterOptions.Configure.
func (r *Router) Write(ctx context.Context, key string, work func(pgx.Tx) error) (token Token, err error) {
	err = r.onOwner(ctx, key, (*routing).WriteOwner, func(known *routing, owner string) (err error) {
		token, err = r.WriteShard(ctx, owner, func(tx pgx.Tx) error {
			// A shard's fence is a row trigger. Without this check, an update that matches no row on a former owner
			// would pass for a success.
			if known.ownerCheck != "" {
				if _, err := tx.Exec(ctx, known.ownerCheck, key); err != nil {
					return err
				}
			}
			return work(tx)
		})
		return err
	})
	return token, err
}

// onOwner runs attempt on the shard that place gives for the key, and then on each shard that a refusal names.
func (r *Router) onOwner(
	ctx context.Context, key string, place func(*routing, string) (string, bool),
	attempt func(known *routing, owner string) error,
) error {
	var refusal placement.NotOwner
	for started := time.Now(); ; {
		known, _, err := r.route(key)
		if err != nil {
			return err
		}
		owner, _ := place(known, key)
		if refusal.Owner != "" && refusal.Epoch >= known.epoch {
			owner = refusal.Owner // the shards learn of a cutover before the API does
		}
		err = attempt(known, owner)
		var refused bool
		refusal, refused = placement.AsNotOwner(err)
		if !refused || refusal.IsFinal() || time.Since(started) > refusalTimeout {
			return err
		}
		select {
		case <-known.replaced:
		case <-time.After(min(time.Millisecond+time.Since(started)/10, longestPause)):
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		}
	}
}

// WriteShard runs a transaction once on a shard by its name, and gives its token.
// It is for local rows, which never move.
func (r *Router) WriteShard(ctx context.Context, name string, work func(pgx.Tx) error) (Token, error) {
	shard, err := r.shard(name)
	if err != nil {
		return Token{}, err
	}
	tx, err := shard.primary.Begin(ctx)
	if err != nil {
		return Token{}, err
	}
	defer tx.Rollback(ctx) //nolint:errcheck // it has committed, or its error is on the way
	if err := work(tx); err != nil {
		return Token{}, err
	}
	if err := tx.Commit(ctx); err != nil {
		if !rolledBack(err) {
			err = fmt.Errorf("%w: %w", ErrOutcomeUnknown, err)
		}
		return Token{}, err
	}
	token, err := TakeToken(ctx, name, shard.primary)
	if err != nil {
		return Token{}, fmt.Errorf("%w: %w", ErrNoToken, err)
	}
	return token, nil
}

// rolledBack tells whether a commit's error proves that nothing committed.
// A FATAL one does not: a server that is shutting down can give it after it has committed.
func rolledBack(commit error) bool {
	answer, ok := errors.AsType[*pgconn.PgError](commit)
	return ok && answer.SeverityUnlocalized == "ERROR" || errors.Is(commit, pgx.ErrTxCommitRollback)
}
