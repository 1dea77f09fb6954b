package control

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/parallel"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
)

const (
	// keepInterval is how often the control database is polled. The shards are asked when it has changed, and
	// otherwise after inspectInterval.
	keepInterval    = time.Second
	inspectInterval = 10 * time.Second
	keepTimeout     = 30 * time.Second
	// damageGrace is how long missing tables are left so, since dropping them may be the first step of a restore.
	damageGrace = 2 * time.Second
)

// Keep has the shards mirror the control database, and recovers it from them after a loss, until the context ends.
// Any number of processes may run it. While the control database does not change, only those for which leads is true
// go on asking the shards, so that the others need no connection to them.
func (db *DB) Keep(ctx context.Context, shards source.Shards, leads func() bool, log zerolog.Logger) {
	k := &keeper{db: db, shards: shards, leads: leads, log: log}
	for failing := false; ctx.Err() == nil; _ = retry.Sleep(ctx, retry.UntilNext(keepInterval)) {
		err := k.look(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			log.Warn().Err(err).Msg("cannot keep the control database and the shards' copy of it alike; retrying")
		}
		failing = err != nil
	}
}

type keeper struct {
	db     *DB
	shards source.Shards
	leads  func() bool
	log    zerolog.Logger
	// sound is the summary that the shards last agreed with, at the time soundAt.
	sound   summary
	soundAt time.Time
}

func (k *keeper) look(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, keepTimeout)
	defer cancel()
	now, err := k.db.readSummary(ctx)
	if err != nil || now == k.sound && (time.Since(k.soundAt) < inspectInterval || !k.leads()) {
		return err
	}
	in, err := k.db.Inspect(ctx, k.shards)
	if err != nil || !in.Confirmed() {
		return err
	}
	if !in.Lost() {
		k.sound, k.soundAt = now, time.Now()
		return in.mirror(ctx)
	}
	if in.recorded == nil && !in.witnesses.anySetUp() {
		return nil // it has been torn down, and only setup brings it back
	}
	if in.summary.damaged {
		if err := retry.Sleep(ctx, damageGrace); err != nil {
			return err
		}
	}
	return k.recover(ctx)
}

// recover inspects again under the lock that setup and teardown hold.
func (k *keeper) recover(ctx context.Context) error {
	unlock, err := k.db.LockViews(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	in, err := k.db.Inspect(ctx, k.shards)
	if err != nil || !in.Confirmed() || !in.Lost() {
		return err
	}
	if err := k.db.Schema.RequireNoRestore(ctx, k.db.Pool); err != nil {
		return err
	}
	schema, err := k.db.PlanSchema(ctx)
	if err != nil {
		return err
	}
	if err := pg.Exec(ctx, k.db.Pool, schema+"\n"+in.RecoverySQL()); err != nil {
		return err
	}
	k.log.Warn().Str("cause", in.loss()).Msg("recovered the control database from the shards")
	return k.db.Mirror(ctx, k.shards) // at once, since only the control database has the new epoch
}

// Mirror has the shards keep a copy of what the control database records now.
func (db *DB) Mirror(ctx context.Context, shards source.Shards) error {
	in, err := db.Inspect(ctx, shards)
	if err != nil {
		return err
	}
	return in.mirror(ctx)
}

// mirror copies what setup applied, and the placement unless a move is open, to the shards that lack them. It also
// marks a control database that has no marker yet. It does nothing unless the shards have vouched for the database.
func (in *Inspection) mirror(ctx context.Context) error {
	if in.recorded == nil || !in.Confirmed() || in.Lost() {
		return nil
	}
	if !in.summary.marked {
		if err := pg.Exec(ctx, in.db.Pool, in.db.markSQL()+" DO NOTHING"); err != nil {
			return err
		}
	}
	applied, err := in.numberApplied(ctx)
	if err != nil {
		return err
	}
	moved, _, err := in.db.HasMoved(ctx)
	if err != nil {
		return err
	}
	return errors.Join(parallel.Map(lists.Keys(in.witnesses.heard), func(name string) (err error) {
		known, alone := in.witnesses.heard[name], source.Shards{name: in.shards[name]}
		if known.applied.Version < applied.Serial {
			err = alone.Mirror(ctx, mirroredApplied, source.Mirrored{Version: applied.Serial, Value: asJSON(applied)})
		}
		// A shard that has been restored to before the moves has only this copy to tell which keys it has rows of.
		awaitsFence := (moved || in.Fenced()) && (known.ownership == nil || known.ownership.Routing == nil)
		if p := in.recorded; err == nil && p.Move == nil && known.placement.Version < p.Epoch && !awaitsFence {
			err = alone.Mirror(ctx, mirroredPlacement, source.Mirrored{Version: p.Epoch, Value: asJSON(p.Routing)})
		}
		return err
	})...)
}

// numberApplied gives the next serial to a configuration that setup has applied since the last was mirrored. The
// control database has it before any shard does. If it has changed since the inspection, the result has no serial.
func (in *Inspection) numberApplied(ctx context.Context) (Applied, error) {
	applied := in.summary.applied
	if applied.Config == "" || applied == in.mirrored || applied.Serial > in.mirrored.Serial {
		return applied, nil
	}
	serial, err := pg.Value[int64](ctx, in.db.Schema.On(in.db.Pool), `
		INSERT INTO {schema}.settings AS s
		SELECT $1, ($2::bigint + 1)::text FROM {schema}.settings WHERE (name, value) = ($3, $4)
		ON CONFLICT (name) DO UPDATE SET value = excluded.value WHERE s.value::bigint = $2 RETURNING value::bigint`,
		appliedSerial, applied.Serial, AppliedConfig, applied.Config)
	applied.Serial = serial
	return applied, pg.IgnoreNoRows(err)
}
