package admin

import (
	"context"
	"errors"
	"slices"

	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
	"github.com/shardstream/shardstream/sink/managed"
)

func (p *Pipeline) planControl(ctx context.Context) *ServerPlan {
	plan, db := newServerPlan("control database"), p.Control
	if err := db.Pool.Ping(ctx); err != nil {
		plan.failed(pg.Unreachable(err))
		return plan
	}
	pending, errSchema := db.Schema.Plan(ctx, db.Pool)
	if plan.failed(errSchema) {
		return plan
	}
	run := func(sql string) { plan.Steps = append(plan.Steps, managed.SQLStep(db.Pool, sql)) }
	if pending != "" {
		run(pending)
	}
	applied, err := db.Setting(ctx, control.AppliedConfig)
	if plan.failed(err) || plan.failed(p.planPlacement(ctx, plan, run)) {
		return plan
	}
	if fingerprint := p.Config.Fingerprint(); applied != fingerprint {
		run(db.SetSQL(control.AppliedConfig, fingerprint))
	}
	return plan
}

// planPlacement lets the file say where keys live until the first move. From then on the shards enforce a placement, and only a move changes it.
func (p *Pipeline) planPlacement(ctx context.Context, plan *ServerPlan, run func(sql string)) error {
	db, file := p.Control, control.FromFile(p.Config)
	// The shards come first: a move records a placement after they have it.
	copies, _ := control.AskShards(ctx, p.Shards) // a shard that does not answer has a problem in its own plan
	enforced, errEnforced := copies.Placement()
	recorded, errRecorded := db.PlacementAfter(ctx, 0)
	lastFile, errFile := db.Setting(ctx, control.FilePlacement)
	if err := errors.Join(errEnforced, errRecorded, errFile); err != nil {
		return err
	}
	edited, remember := file.SpecJSON() != lastFile, db.SetSQL(control.FilePlacement, file.SpecJSON())
	switch {
	case enforced != nil && (recorded == nil || enforced.Epoch > recorded.Epoch && !sameMove(enforced, recorded)):
		// One epoch more, since a router may have seen one that the shards were never told of.
		enforced.Epoch++
		run(db.RecordSQL(enforced.Routing, "recovered from the shards") + ";\n" + remember)
	case recorded == nil && file.Spec != nil && file.Spec.Ring != nil && len(file.Spec.Ring.Shards) == 0 && p.wasCaptured(ctx):
		plan.problem("it has lost the placement, and the file does not say which shards the ring was made over: " +
			"list them under placement.ring.shards, leaving out any that were added later")
	case enforced == nil && (recorded == nil || edited && recorded.Move == nil):
		// Only an edit of the file's placement changes the recorded one. Adding a shard moves no key.
		if file.Epoch = 1; recorded != nil {
			file.Epoch += recorded.Epoch
		}
		run(db.RecordSQL(file.Routing, "setup") + ";\n" + remember)
	case edited && !placesAlike(file, recorded):
		plan.problem("the file's placement was edited, but keys have been moved, so that only a move can change it: undo the edit, " +
			"and use `shardstream reshard start --placement FILE`, or `reshard adopt` if the rows are already there")
	case edited:
		run(remember)
	}
	return nil
}

func (p *Pipeline) wasCaptured(ctx context.Context) bool {
	return slices.Contains(each(p.shardList(), func(shard *source.Shard) bool {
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
