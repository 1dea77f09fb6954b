package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/status"
	"github.com/shardstream/shardstream/gsi/store"
	"github.com/shardstream/shardstream/internal/lists"
)

func printStatus(out printer, s *status.Status) {
	tables := []table{shardTable(s), targetTable(s), auditTable(s), duplicateTable(s), moveTable(s), hotKeyTable(s)}
	for i, t := range tables {
		if len(t) < 2 {
			continue // it has no rows
		}
		if i > 0 {
			out.line("")
		}
		out.table(t)
	}
	problems := s.Problems()
	if len(s.Notes)+len(problems) > 0 {
		out.line("")
	}
	for _, note := range s.Notes {
		out.line("note     %s", note)
	}
	for _, problem := range problems {
		out.line("PROBLEM  %s", problem)
	}
}

func waitsFor(b status.Backfill) []string { return b.WaitsFor }

func shardTable(s *status.Status) table {
	t := table{{"SHARD", "STATE", "ERA", "LAG", "RETAINED WAL", "READER", "BACKFILL"}}
	if s.Traffic != nil {
		t[0] = append(t[0], "WRITES/S", "SHARE")
	}
	for _, shard := range s.Shards {
		backfill := "-"
		if len(shard.Backfills) > 0 {
			b := shard.Backfills[0]
			backfill = fmt.Sprintf("%s %.0f%% (%s rows), %d more queued",
				b.Table, b.Percent, humanize.Comma(b.Rows), len(shard.Backfills)-1)
			if awaited := lists.FlatMap(shard.Backfills, waitsFor); len(awaited) > 0 {
				backfill += "; waits for " + strings.Join(lists.Union(awaited), ", ")
			}
		}
		cells := row{
			shard.Name, shard.State, shard.Era,
			humanize.IBytes(uint64(max(0, shard.Lag))), humanize.IBytes(uint64(max(0, shard.RetainedWAL))),
			cmp.Or(shard.Reader, "-"), backfill,
		}
		if s.Traffic != nil {
			cells = append(cells, rateCells(s.Traffic.Shards[shard.Name])...)
		}
		t = append(t, cells)
	}
	return t
}

func rateCells(rate status.Rate) row {
	return row{humanize.CommafWithDigits(rate.PerSecond, 1), fmt.Sprintf("%.1f%%", 100*rate.Share)}
}

func targetTable(s *status.Status) table {
	t := table{{"TARGET", "STATE", "LAG", "BACKLOG", "DEAD LETTERS", "LOADING"}}
	for _, target := range s.Targets {
		lag, loading := summarize(target.Shards)
		t = append(t, row{target.Name, target.State, lag, humanize.Comma(target.Backlog), target.DeadLetters, loading})
	}
	return t
}

// summarize names the shard that a target is furthest behind, and the views that are loading from any.
func summarize(sources []status.Source) (lag, loading string) {
	lag, worst := "-", -1.0
	var views []string
	for _, s := range sources {
		views = append(views, s.Loading...)
		if s.LagSeconds != nil && *s.LagSeconds > worst {
			worst, lag = *s.LagSeconds, fmt.Sprintf("%.1fs (%s)", *s.LagSeconds, s.Name)
		}
	}
	return lag, cmp.Or(strings.Join(lists.Union(views), ", "), "-")
}

func auditTable(s *status.Status) table {
	t := table{{"VIEW", "TARGET", "PROVED EQUAL", "MENDED", "AUDIT"}}
	for _, view := range s.Audit.Views {
		equal, doing := "not yet", "resting"
		if view.EqualAt != nil {
			equal = humanize.RelTime(*view.EqualAt, s.At, "ago", "from now")
		}
		if view.Skipped != "" {
			doing = "waiting: " + strings.Join(strings.Fields(view.Skipped), " ")
		} else if view.Percent > 0 {
			doing = fmt.Sprintf("%.0f%%", view.Percent)
		}
		t = append(t, row{view.View, view.Target, equal, humanize.Comma(view.Mended), doing})
	}
	return t
}

func duplicateTable(s *status.Status) table {
	t := table{{"UNIQUE INDEX", "STORE", "DUPLICATE KEYS", "ROWS THAT SHARE ONE"}}
	for _, target := range s.Targets {
		for _, index := range target.Duplicates {
			sharers := lists.Join(index.Examples[0], ", ", func(sharer store.DuplicateRow) string {
				return sharer.Shard + " " + sharer.Name()
			})
			t = append(t, row{index.Index, target.Name, index.Keys, sharers})
		}
	}
	return t
}

func moveTable(s *status.Status) table {
	move := s.Move
	if move == nil {
		return nil
	}
	doing, _ := describeMove(move)
	return table{{"MOVE", "READS SWITCHED", "WRITES SWITCHED", "STATE"}, {
		move.Move, fmt.Sprintf("%d of %d", move.Reads, move.Units), fmt.Sprintf("%d of %d", move.Writes, move.Units),
		doing,
	}}
}

func hotKeyTable(s *status.Status) table {
	if s.Traffic == nil {
		return nil
	}
	t := table{{"HOT KEY", "SHARD", "WRITES/S", "SHARE"}}
	for _, hot := range s.Traffic.HotKeys {
		t = append(t, append(row{hot.Key, hot.Shard}, rateCells(hot.Rate)...))
	}
	return t
}
