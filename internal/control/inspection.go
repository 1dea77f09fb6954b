package control

import (
	"context"
	"errors"
	"fmt"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
)

// Inspection compares the control database with what the shards know of its contents.
type Inspection struct {
	db      *DB
	shards  source.Shards
	summary summary
	// recorded is the control database's latest placement, and witnessed the shards'. Either may be nil.
	recorded, witnessed *Placement
	witnesses           witnesses
	mirrored            Applied
}

// Inspect fails only if the control database does. It changes nothing.
func (db *DB) Inspect(ctx context.Context, shards source.Shards) (*Inspection, error) {
	// The shards come first. A move writes to them first, so in the other order one that went on between the two reads
	// would look like a loss.
	in := &Inspection{db: db, shards: shards, witnesses: askWitnesses(ctx, shards, witnessTimeout)}
	summary, err := db.readSummary(ctx)
	if err != nil {
		return nil, err
	}
	in.summary = summary
	var errs [5]error
	errs[0] = db.Schema.RequireIntact(ctx, db.Pool, essentialTables...)
	if errors.Is(errs[0], pg.ErrNotSetUp) {
		in.summary.damaged, errs[0] = true, nil
	}
	in.summary.applied.FilePlacement, errs[1] = db.Setting(ctx, FilePlacement)
	in.recorded, errs[2] = db.PlacementAfter(ctx, 0)
	in.witnessed, errs[3] = in.witnesses.placement()
	in.mirrored, errs[4] = in.witnesses.applied()
	return in, errors.Join(errs[:]...)
}

// Silent has the errors of the shards that did not answer.
func (in *Inspection) Silent() error { return in.witnesses.silent }

// Confirmed tells whether enough shards have answered to know of every move.
func (in *Inspection) Confirmed() bool { return in.witnesses.areEnough() }

// Fenced tells whether a shard has taken part in a move.
func (in *Inspection) Fenced() bool {
	for _, known := range in.witnesses.ownerships() {
		if known.Routing != nil {
			return true
		}
	}
	return false
}

// placementIsBehind tells whether the shards have gone further than a coordinator takes them before it records that.
func (in *Inspection) placementIsBehind() bool {
	switch {
	case in.witnessed == nil:
		return false
	case in.recorded == nil:
		return true
	case in.recorded.Move == nil:
		return in.witnessed.Epoch > in.recorded.Epoch
	case in.witnessed.Epoch > in.recorded.Epoch+1:
		return true
	}
	// The one step that a coordinator may have taken is a cutover, an announcement, or in its last phase the final
	// placement.
	hasEnded := in.witnessed.Epoch > in.recorded.Move.ID && !sameMove(in.witnessed.Routing, in.recorded.Routing)
	return hasEnded && (in.witnessed.Move != nil || !in.summary.sealing)
}

func sameMove(a, b placement.Routing) bool {
	return a.Move != nil && b.Move != nil && a.Move.ID == b.Move.ID
}

func (in *Inspection) appliedIsBehind() bool {
	own := in.summary.applied
	return in.mirrored.Serial > own.Serial || in.mirrored.Serial > 0 && own.Config == ""
}

// loss says what the control database has lost, or is "". Before the first setup it has lost nothing.
func (in *Inspection) loss() string {
	const lost = "it has been emptied or restored, and "
	switch {
	case in.placementIsBehind():
		return fmt.Sprintf(lost+"lacks the placement of epoch %d, which the shards have", in.witnessed.Epoch)
	case in.summary.damaged && in.recorded != nil:
		return lost + "lacks some of its own tables or rows"
	case in.appliedIsBehind():
		return lost + "lacks the configuration that was last set up"
	case in.summary.copied && in.recorded != nil:
		return "it has been restored from a dump, and may lack later changes"
	}
	return ""
}

// Lost tells whether the control database has to be recovered before anything may act on it.
func (in *Inspection) Lost() bool { return in.loss() != "" }

// Failures reports a loss.
func (in *Inspection) Failures() (found precondition.Failures) {
	fix := "`shardstream run` recovers it from the shards, and so does `shardstream setup`"
	if !in.Confirmed() {
		fix = "bring back the shards that do not answer; " + fix
	}
	found.Add(precondition.ControlCurrent, in.Lost(), in.loss(), "%s", fix)
	found.Add(precondition.ControlCurrent, !in.Lost() && in.recorded == nil && in.witnesses.anySetUp(),
		"it is empty, though the shards are set up", "run `shardstream setup`")
	return found
}

// RequireCurrent fails unless the shards vouch for the control database's placement.
func (db *DB) RequireCurrent(ctx context.Context, shards source.Shards) error {
	in, err := db.Inspect(ctx, shards)
	switch {
	case err != nil:
		return err
	case in.Lost():
		return fmt.Errorf("control database: %w", in.Failures().Err())
	case !in.Confirmed():
		return fmt.Errorf("too few shards answer to confirm the placement: bring them back: %w", in.Silent())
	}
	return nil
}
