package audit

import (
	"slices"
	"time"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/verify/compare"
	"github.com/shardstream/shardstream/internal/lists"
)

const (
	// sliceTime is how long a turn reads one table, and so bounds what a restart loses.
	sliceTime    = 5 * time.Second
	tablesInTurn = 8
	// Between two passes a table rests for as long as it takes to read restRows, or restRowsEach for each table of the
	// pipeline if that is more. At the default rate that is a minute, or 2.5 s for each table.
	restRows, restRowsEach = 120_000, 5000
	shortestRest           = time.Second
	// At rates up to gentleRate, a table's turns keep a target busy for at most a tenth of the time.
	gentleRate, gentleFactor = 2000, 10
	longestIdle              = 15 * time.Second
)

// pace derives all of the audit's waits from its rate.
type pace struct{ rowsPerSecond int }

func (p pace) rest(tables int) time.Duration {
	rows := max(restRows, restRowsEach*tables)
	return max(shortestRest, time.Duration(rows)*time.Second/time.Duration(p.rowsPerSecond))
}

// idle is how soon the audit looks again for new views, or tries again what has failed.
func (p pace) idle() time.Duration { return max(shortestRest, min(longestIdle, p.rest(0)/4)) }

// due is the earliest time for a view's next turn.
func (p pace) due(v *view, tables int) time.Time {
	switch {
	case v.Report.FailingSince != nil:
		return v.Progress.Turned.Add(max(p.idle(), time.Duration(gentleFactor)*v.Progress.Spent))
	case v.Progress.Pass == nil:
		return v.Progress.Turned.Add(p.rest(tables))
	}
	factor := gentleFactor * min(1, gentleRate/float64(p.rowsPerSecond))
	return v.Progress.Turned.Add(time.Duration(factor * float64(v.Progress.Spent)))
}

// choose gives the views of the next turn, in one group for each table, and when to choose again. The tables that have
// been due longest go first, so a large one gets one slice in each round like any other.
func (p pace) choose(views []*view, now time.Time) (groups [][]*view, next time.Time) {
	byTable := lists.Group(views, func(v *view) string { return v.Report.Table })
	byDue := func(a, b *view) int { return p.due(a, len(byTable)).Compare(p.due(b, len(byTable))) }
	next = now.Add(p.idle())
	for _, table := range lists.Keys(byTable) {
		ready := slices.SortedStableFunc(slices.Values(readyViews(byTable[table])), byDue)
		if len(ready) == 0 {
			continue
		}
		first := ready[0]
		if due := p.due(first, len(byTable)); due.After(now) {
			next = slices.MinFunc([]time.Time{next, due}, time.Time.Compare)
			continue
		}
		groups, next = append(groups, lists.Filter(ready, func(v *view) bool {
			waiting := v.Report.FailingSince != nil && p.due(v, len(byTable)).After(now)
			return !waiting && v.cursor().Abreast(first.cursor())
		})), now
	}
	slices.SortStableFunc(groups, func(a, b []*view) int { return byDue(a[0], b[0]) })
	return groups[:min(len(groups), tablesInTurn)], next
}

// readyViews picks those of a table's views that may have a turn. They begin each pass together, so that they share the
// reading of the shards. One that is skipped or failing holds up no other, and later goes on from its own cursor.
func readyViews(views []*view) []*view {
	views = lists.Filter(views, func(v *view) bool { return v.obstacle == "" })
	underWay := func(v *view) bool { return v.Progress.Pass != nil }
	if slices.ContainsFunc(views, func(v *view) bool { return underWay(v) && v.Report.FailingSince == nil }) {
		return lists.Filter(views, underWay)
	}
	return views
}

func (v *view) cursor() compare.Cursor {
	if v.Progress.Pass == nil {
		return compare.Cursor{}
	}
	return v.Progress.Pass.Cursor
}
