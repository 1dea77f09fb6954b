package status

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/fence"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// LeftOut is a table that a pattern matches and that cannot be captured, or kept in a target. The other tables go on.
type LeftOut struct {
	Table string `json:"table"`
	// Reason ends in the fix.
	Reason string `json:"reason"`
}

// readPreconditions probes the shard itself, so that it also finds what has broken while capture was down.
func (s *Shard) readPreconditions(ctx context.Context, cfg *config.Config, shard *source.Shard, goal fence.Goal) error {
	integrity, err := shard.Inspect(ctx)
	if err != nil {
		return err
	}
	if integrity.Fatal != nil {
		// Capture's error is this same one, and it makes no slot while that lasts.
		s.Problems = slices.DeleteFunc(s.Problems, func(problem string) bool {
			return problem == captureStopped+integrity.Fatal.Error() || problem == slotLost
		})
		return integrity.Fatal
	}
	lapses, err := shard.Lapses(ctx, cfg, integrity)
	if err != nil {
		return err
	}
	found := slices.Concat(integrity.Mendable, integrity.Lasting, lapses.Mendable, lapses.Denied)
	fencing, err := fence.NewPlan(ctx, cfg, shard, goal)
	if err == nil {
		found = slices.Concat(found, fencing.Mendable, fencing.Lasting)
	}
	for _, failure := range found {
		s.Problems = append(s.Problems, failure.Error())
	}
	return err
}

// fenceGoal is the zero Goal if the control database does not answer, which reports that itself.
func (p reader) fenceGoal(ctx context.Context) fence.Goal {
	if p.Config.Placement == nil {
		return fence.Goal{}
	}
	ctx, cancel := context.WithTimeout(ctx, timeout/4)
	defer cancel()
	recorded, _ := p.Control.PlacementAfter(ctx, 0)
	goal, _ := (&fence.Goals{Control: p.Control, Shards: p.Shards}).For(ctx, recorded)
	return goal
}

// readTables adds what capture has recorded of the shard's tables.
func (s *Shard) readTables(ctx context.Context, cfg *config.Config, shard *source.Shard) error {
	irregulars, err := shard.Irregulars(ctx)
	reported := map[string]bool{}
	for _, r := range irregulars {
		table := source.TableOf(cfg, r.Name)
		switch now := config.TableName(r.Schema, r.Relation); {
		case r.LeftOut:
			s.LeftOut = append(s.LeftOut, LeftOut{r.Name, r.Problem})
		case r.Problem != "":
			// Tenants' schemas tend to be alike, so each table's problem is reported once.
			if !reported[table] {
				reported[table] = true
				s.Problems = append(s.Problems, r.Problem)
			}
		case r.Absent:
			s.absent = append(s.absent, table)
		case len(r.Unapproved) > 0:
			note := fmt.Sprintf("table %s is captured without some columns: %v",
				table, source.ApprovalProblem(r.Unapproved))
			s.notes = append(s.notes, note)
		case r.Relation != "" && now != r.Name:
			s.notes = append(s.notes, pipeline.RenamedNote(r.Name, now))
		}
	}
	return err
}

// readViewChanges adds the new tables whose views the target is yet to get, and those whose views it cannot have.
func (p reader) readViewChanges(
	ctx context.Context, target managed.Target, views []sink.View, tables pipeline.CapturedTables, status *Target,
) {
	changes := p.ViewChanges(ctx, target, views, tables)
	for _, failure := range slices.Concat(changes.Lost, changes.Formless) {
		status.Problems = append(status.Problems, failure.Error())
	}
	for _, table := range lists.Keys(changes.Refused) {
		status.LeftOut = append(status.LeftOut, LeftOut{table, changes.Refused[table].Error()})
	}
	for i := range status.Shards {
		status.Shards[i].Loading = append(status.Shards[i].Loading, lists.Keys(changes.Create)...)
	}
	if len(changes.Create) > 0 && (status.State == "current" || status.State == "behind") {
		status.State = "loading"
	}
	if len(changes.Create)+len(changes.Drop) == 0 && status.State != "paused" {
		return
	}
	// The control database reports its own errors.
	if failure, _ := p.Control.Setting(ctx, control.MaintenanceError(pipeline.KindOf(target))); failure != "" {
		status.Problems = append(status.Problems, "its views cannot follow a migration: "+failure)
	}
}

// notes lists what an operator should know of the tables, though it holds nothing up.
func (s *Status) notes(cfg *config.Config) []string {
	notes, absences := []string{}, map[string]int{}
	for _, shard := range s.Shards {
		notes = lists.AppendNew(notes, shard.notes...)
		for _, left := range shard.LeftOut {
			notes = append(notes, "not captured: "+left.Reason)
		}
		for _, table := range shard.absent {
			absences[table]++
		}
	}
	for _, table := range lists.Keys(absences) {
		if absences[table] == len(source.ShardsOf(cfg, table)) {
			notes = append(notes, pipeline.GoneNote(table))
		}
	}
	for _, target := range s.Targets {
		for _, left := range target.LeftOut {
			notes = append(notes, fmt.Sprintf("table %s is not in %s: %s", left.Table, target.Name, left.Reason))
		}
	}
	return notes
}
