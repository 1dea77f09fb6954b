package setup

import (
	"context"
	"errors"
	"slices"

	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/parallel"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
)

func (p planner) planControl(ctx context.Context) *ServerPlan {
	db := p.Control
	plan := newServerPlan("control database", db.Pool)
	if err := db.Pool.Ping(ctx); err != nil {
		plan.failed(pg.Unreachable(err))
		return plan
	}
	migrations, err := db.Schema.Plan(ctx, db.Pool)
	if plan.failed(err) {
		return plan
	}
	plan.addSQL(migrations)
	applied, err := db.Setting(ctx, control.AppliedConfig)
	if !plan.failed(err) && !plan.failed(p.planPlacement(ctx, plan)) && applied != p.Config.Fingerprint() {
		plan.addSQL(db.SetSQL(control.AppliedConfig, p.Config.Fingerprint()) + ";\n" + db.NoteSetupSQL())
	}
	return plan
}

// planPlacement records where keys live. Until the first move, the configuration file decides that. From then on the
// shards' fences enforce a placement, and only another move can change it.
func (p planner) planPlacement(ctx context.Context, plan *ServerPlan) error {
	db, file := p.Control, control.FromFile(p.Config)
	// Read the shards before the record. A move writes to the shards first, so in the other order a move that went on
	// between the two reads would look like a lost record.
	ownerships, _ := control.AskShards(ctx, p.Shards) // a shard that does not answer has a problem in its own plan
	enforced, errEnforced := ownerships.Placement()
	recorded, errRecorded := db.PlacementAfter(ctx, 0)
	lastFile, errFile := db.Setting(ctx, control.FilePlacement)
	if err := errors.Join(errEnforced, errRecorded, errFile); err != nil {
		return err
	}
	edited, remember := file.SpecJSON() != lastFile, db.SetSQL(control.FilePlacement, file.SpecJSON())
	ringOverAll := file.Spec != nil && file.Spec.Ring != nil && len(file.Spec.Ring.Shards) == 0
	switch {
	case enforced != nil && (recorded == nil || enforced.Epoch > recorded.Epoch && !sameMove(enforced, recorded)):
		// Skip an epoch: a router may have seen one that never reached the shards.
		enforced.Epoch++
		plan.addSQL(db.RecordSQL(enforced.Routing, "recovered from the shards") + ";\n" + remember)
	case recorded == nil && ringOverAll && p.wasCaptured(ctx):
		plan.block("it has lost the placement, and the file does not say which shards the ring was made over: " +
			"list them under placement.ring.shards, leaving out any that were added later")
	case enforced == nil && (recorded == nil || edited && recorded.Move == nil):
		// Only an edit of the file's placement changes the recorded one. Adding a shard moves no key.
		file.Epoch = 1
		if recorded != nil {
			file.Epoch += recorded.Epoch
		}
		plan.addSQL(db.RecordSQL(file.Routing, "setup") + ";\n" + remember)
	case edited && !placesAlike(file, recorded):
		plan.block("the file's placement was edited, but keys have been moved, so that only a move can change it: " +
			"undo the edit, and use `shardstream reshard start --placement FILE`, " +
			"or `reshard adopt` if the rows are already there")
	case edited:
		plan.addSQL(remember)
	}
	return nil
}

// wasCaptured tells whether capture has ever run on any shard.
func (p planner) wasCaptured(ctx context.Context) bool {
	return slices.Contains(parallel.Map(p.ShardList(), func(shard *source.Shard) bool {
		state, err := shard.State(ctx)
		return err == nil && state.Era > 0
	}), true)
}

func sameMove(a, b *control.Placement) bool {
	return a.Move != nil && b.Move != nil && a.Move.ID == b.Move.ID
}

// placesAlike tells whether a move from the recorded placement to the file's would take no key anywhere.
func placesAlike(file, recorded *control.Placement) bool {
	if file.Spec == nil {
		return false
	}
	routing := recorded.Routing
	routing.Move = &placement.Move{Shards: file.Shards, Spec: *file.Spec, Buckets: 1}
	routes, err := routing.Compile()
	return err == nil && len(routes.Units()) == 0
}
