package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// LeftOut is a table that a pattern matches and that cannot be taken up. It holds up nothing else.
type LeftOut struct {
	Table string `json:"table"`
	// Reason ends in the fix.
	Reason string `json:"reason"`
}

// readTables adds what capture has recorded of the shard's tables.
func (s *ShardStatus) readTables(ctx context.Context, cfg *config.Config, shard *source.Shard) error {
	irregulars, err := shard.Irregulars(ctx)
	troubled := map[string]bool{}
	for _, r := range irregulars {
		table := source.TableOf(cfg, r.Name)
		switch now := config.TableName(r.Schema, r.Relation); {
		case r.LeftOut:
			s.LeftOut = append(s.LeftOut, LeftOut{r.Name, r.Problem})
		case r.Problem != "":
			// Tenants' schemas tend to be alike, so the first stands for the others.
			if !troubled[table] {
				s.Problems, troubled[table] = append(s.Problems, r.Problem), true
			}
		case r.Absent:
			s.absent = append(s.absent, table)
		case len(r.Unapproved) > 0:
			note := fmt.Sprintf("table %s is captured without some columns: %v", table, source.ApprovalProblem(r.Unapproved))
			s.notes = append(s.notes, note)
		case r.Relation != "" && now != r.Name:
			s.notes = append(s.notes, renamedNote(r.Name, now))
		}
	}
	return err
}

// readViewChanges adds the tables that the target is yet to take up, and those that it cannot.
func (p *Pipeline) readViewChanges(
	ctx context.Context, target managed.Target, views []sink.View, tables capturedTables, status *TargetStatus,
) {
	changes := p.viewChanges(ctx, target, views, tables)
	for _, table := range slices.Sorted(maps.Keys(changes.refused)) {
		status.LeftOut = append(status.LeftOut, LeftOut{table, changes.refused[table].Error()})
	}
	for i := range status.Shards {
		status.Shards[i].Loading = append(status.Shards[i].Loading, slices.Sorted(maps.Keys(changes.shapes))...)
	}
	if len(changes.shapes) > 0 && (status.State == "current" || status.State == "behind") {
		status.State = "loading"
	}
	if len(changes.pending()) == 0 && status.State != "paused" {
		return
	}
	// The control database reports its own errors.
	if failure, _ := p.Control.Setting(ctx, control.UpkeepError(kind(target))); failure != "" {
		status.Problems = append(status.Problems, "its views cannot follow a migration: "+failure)
	}
}

// notes lists what an operator should know of the tables, though nothing waits for it.
func (s *Status) notes(cfg *config.Config) []string {
	notes, absences := []string{}, map[string]int{}
	for _, shard := range s.Shards {
		notes = appendNew(notes, shard.notes...)
		for _, left := range shard.LeftOut {
			notes = append(notes, "not captured: "+left.Reason)
		}
		for _, table := range shard.absent {
			absences[table]++
		}
	}
	for _, table := range slices.Sorted(maps.Keys(absences)) {
		if absences[table] == len(source.Of(cfg, table)) {
			notes = append(notes, goneNote(table))
		}
	}
	for _, target := range s.Targets {
		for _, left := range target.LeftOut {
			notes = append(notes, fmt.Sprintf("table %s is not in %s: %s", left.Table, target.Name, left.Reason))
		}
	}
	return notes
}
