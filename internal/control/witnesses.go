package control

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
)

// The facts that every shard mirrors: Applied under its serial, and the last placement with no move under its epoch.
const (
	mirroredApplied   = "applied configuration"
	mirroredPlacement = "placement"
)

// witnessTimeout bounds one round of questions to the shards.
const witnessTimeout = 3 * time.Second

// witness is what one shard knows of the control database's contents.
type witness struct {
	// kept is the ownership that a teardown has left on a shard which is not set up.
	ownership, kept    *source.Ownership
	applied, placement source.Mirrored
}

// witnesses is what the shards know. They outrank the control database, which can be restored without them.
type witnesses struct {
	heard map[string]witness
	// asked counts the shards, and silent has the errors of those that did not answer.
	asked  int
	silent error
}

// askWitnesses asks all shards. Once enough have answered, it gives the last one no longer than linger.
func askWitnesses(ctx context.Context, shards source.Shards, linger time.Duration) witnesses {
	timeout := witnessTimeout
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout, time.Until(deadline)/2) // the caller has more to do
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	type answer struct {
		shard string
		witness
		err error
	}
	answers := make(chan answer, len(shards))
	for name, shard := range shards {
		go func() {
			known, err := askWitness(ctx, shard)
			answers <- answer{name, known, err}
		}()
	}
	w := witnesses{heard: map[string]witness{}, asked: len(shards)}
	for range shards {
		a := <-answers
		if a.err != nil {
			w.silent = errors.Join(w.silent, blame.On("shard "+a.shard, a.err))
			continue
		}
		w.heard[a.shard] = a.witness
		if w.areEnough() {
			time.AfterFunc(linger, cancel)
		}
	}
	return w
}

func askWitness(ctx context.Context, shard *source.Shard) (w witness, err error) {
	ownership, err := shard.Ownership(ctx)
	if pg.Missing(err) {
		if ownership, err = shard.KeptOwnership(ctx); err == nil {
			w.kept = &ownership
		}
		return w, pg.IgnoreMissing(err)
	}
	if err != nil {
		return w, err
	}
	w.ownership = &ownership
	alone := source.Shards{shard.Name: shard}
	if w.applied, err = alone.Mirrored(ctx, mirroredApplied); err != nil {
		return w, err
	}
	w.placement, err = alone.Mirrored(ctx, mirroredPlacement)
	return w, err
}

// areEnough tells whether no move can be hidden. Every move has at least two shards, so one shard may be silent.
func (w witnesses) areEnough() bool { return len(w.heard) >= max(1, w.asked-1) }

func (w witnesses) ownerships() Ownerships {
	all := Ownerships{}
	for name, known := range w.heard {
		if ownership := cmp.Or(known.ownership, known.kept); ownership != nil {
			all[name] = *ownership
		}
	}
	return all
}

// anySetUp tells whether the pipeline is set up on any shard.
func (w witnesses) anySetUp() bool {
	for _, known := range w.heard {
		if known.ownership != nil {
			return true
		}
	}
	return false
}

// latest returns the highest version of a mirrored fact, and decodes its value. The version is 0 if no shard has one.
func (w witnesses) latest(fact func(witness) source.Mirrored, value any) (version int64, err error) {
	var latest source.Mirrored
	for _, known := range w.heard {
		if fact(known).Version > latest.Version {
			latest = fact(known)
		}
	}
	if latest.Version == 0 {
		return 0, nil
	}
	return latest.Version, json.Unmarshal([]byte(latest.Value), value)
}

func (w witnesses) applied() (applied Applied, err error) {
	serial, err := w.latest(func(known witness) source.Mirrored { return known.applied }, &applied)
	applied.Serial = serial
	return applied, err
}

// placement returns the latest placement that a fence enforces or a shard mirrors, or nil if there is none.
func (w witnesses) placement() (*Placement, error) {
	enforced, err := w.ownerships().Placement()
	if err != nil {
		return nil, err
	}
	var mirrored placement.Routing
	epoch, err := w.latest(func(known witness) source.Mirrored { return known.placement }, &mirrored)
	if err != nil || epoch == 0 || enforced != nil && enforced.Epoch >= epoch {
		return enforced, err
	}
	return Compile(mirrored)
}

// MirroredPlacement returns the placement that a shard mirrors, or nil. On a shard with no fence, that is the last one
// before any key was moved.
func MirroredPlacement(ctx context.Context, shard *source.Shard) (routing *placement.Routing, err error) {
	fact, err := source.Shards{shard.Name: shard}.Mirrored(ctx, mirroredPlacement)
	if err != nil || fact.Version == 0 {
		return nil, err
	}
	err = json.Unmarshal([]byte(fact.Value), &routing)
	return routing, err
}
