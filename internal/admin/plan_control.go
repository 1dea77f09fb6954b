package admin

import (
	"context"

	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/sink"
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
	run := func(sql string) { plan.Steps = append(plan.Steps, sink.SQLStep(db.Pool, sql)) }
	if pending != "" {
		run(pending)
	}
	recorded, errPlacement := db.PlacementAfter(ctx, 0)
	lastFile, errFile := db.Setting(ctx, control.FilePlacement)
	applied, errApplied := db.Setting(ctx, control.AppliedConfig)
	if plan.failed(errPlacement) || plan.failed(errFile) || plan.failed(errApplied) {
		return plan
	}
	// Only an edit of the file's placement changes the recorded one. Adding a shard moves no key.
	if file := control.FromFile(p.Config); recorded == nil || file.SpecJSON() != lastFile {
		if file.Epoch = 1; recorded != nil {
			file.Epoch += recorded.Epoch
		}
		run(db.RecordSQL(file, "setup") + ";\n" + db.SetSQL(control.FilePlacement, file.SpecJSON()))
	}
	if fingerprint := p.Config.Fingerprint(); applied != fingerprint {
		run(db.SetSQL(control.AppliedConfig, fingerprint))
	}
	return plan
}
