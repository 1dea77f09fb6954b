package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/shardstream/shardstream/internal/admin"
)

func printStatus(status *admin.Status) error {
	for _, section := range []func(*admin.Status) error{printShards, printTargets, printDuplicateKeys, printOpenMove, printHotKeys} {
		if err := section(status); err != nil {
			return err
		}
	}
	problems := status.Problems()
	if len(status.Notes)+len(problems) > 0 {
		fmt.Println()
	}
	for _, note := range status.Notes {
		fmt.Println("note    ", printable(note))
	}
	for _, problem := range problems {
		fmt.Println("PROBLEM ", printable(problem))
	}
	return nil
}

func printShards(status *admin.Status) error {
	heading := []any{"SHARD", "STATE", "ERA", "LAG", "RETAINED WAL", "BACKFILL"}
	if status.Traffic != nil {
		heading = append(heading, "WRITES/S", "SHARE")
	}
	shards := newTable(heading...)
	for _, s := range status.Shards {
		backfill := "-"
		if len(s.Backfills) > 0 {
			b := s.Backfills[0]
			backfill = fmt.Sprintf("%s %.0f%% (%s rows), %d more queued", b.Table, b.Percent, humanize.Comma(b.Rows), len(s.Backfills)-1)
		}
		cells := []any{s.Name, s.State, s.Era, humanize.IBytes(uint64(max(0, s.Lag))), humanize.IBytes(uint64(max(0, s.RetainedWAL))), backfill}
		if status.Traffic != nil {
			cells = append(cells, rateCells(status.Traffic.Shards[s.Name])...)
		}
		shards.row(cells...)
	}
	return shards.end()
}

func rateCells(rate admin.Rate) []any {
	return []any{humanize.CommafWithDigits(rate.PerSecond, 1), fmt.Sprintf("%.1f%%", 100*rate.Share)}
}

func printTargets(status *admin.Status) error {
	fmt.Println()
	targets := newTable("TARGET", "STATE", "LAG", "BACKLOG", "DEAD LETTERS", "LOADING")
	for _, t := range status.Targets {
		lag, loading := summarize(t.Shards)
		targets.row(t.Name, t.State, lag, humanize.Comma(t.Backlog), t.DeadLetters, loading)
	}
	return targets.end()
}

// summarize names the shard that a target is furthest behind, and the views that are loading from any.
func summarize(sources []admin.SourceStatus) (lag, loading string) {
	lag, worst := "-", -1.0
	var views []string
	for _, s := range sources {
		if views = append(views, s.Loading...); s.LagSeconds != nil && *s.LagSeconds > worst {
			worst, lag = *s.LagSeconds, fmt.Sprintf("%.1fs (%s)", *s.LagSeconds, s.Name)
		}
	}
	slices.Sort(views)
	return lag, cmp.Or(strings.Join(slices.Compact(views), ", "), "-")
}

func printDuplicateKeys(status *admin.Status) error {
	if !slices.ContainsFunc(status.Targets, func(t admin.TargetStatus) bool { return len(t.Duplicates) > 0 }) {
		return nil
	}
	fmt.Println()
	indexes := newTable("UNIQUE INDEX", "STORE", "DUPLICATE KEYS", "ROWS THAT SHARE ONE")
	for _, target := range status.Targets {
		for _, index := range target.Duplicates {
			var rows []string
			for _, row := range index.Examples[0] {
				rows = append(rows, row.Shard+" "+string(row.Key))
			}
			indexes.row(index.Index, target.Name, index.Keys, strings.Join(rows, ", "))
		}
	}
	return indexes.end()
}

func printOpenMove(status *admin.Status) error {
	move := status.Move
	if move == nil {
		return nil
	}
	fmt.Println()
	doing, _ := describeMove(move)
	moves := newTable("MOVE", "READS SWITCHED", "WRITES SWITCHED", "STATE")
	moves.row(move.Move, fmt.Sprintf("%d of %d", move.Reads, move.Units), fmt.Sprintf("%d of %d", move.Writes, move.Units), doing)
	return moves.end()
}

func printHotKeys(status *admin.Status) error {
	if status.Traffic == nil || len(status.Traffic.HotKeys) == 0 {
		return nil
	}
	fmt.Println()
	keys := newTable("HOT KEY", "SHARD", "WRITES/S", "SHARE")
	for _, hot := range status.Traffic.HotKeys {
		keys.row(append([]any{hot.Key, hot.Shard}, rateCells(hot.Rate)...)...)
	}
	return keys.end()
}
