package audit

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var defaultPace = pace{2000}

func viewOf(table string, turned time.Time, underWay *pass) *view {
	return &view{record: record{Report: Report{Table: table}, Progress: progress{Turned: turned, Pass: underWay}}}
}

func TestManyTablesRestLongerAndTakeTurnsOldestFirst(t *testing.T) {
	start := time.Now()
	var views []*view
	for n := range 200 {
		views = append(views, viewOf(fmt.Sprint("t", n), start.Add(-time.Duration(n)*time.Millisecond), nil))
	}
	groups, _ := defaultPace.choose(views[:3], start.Add(61*time.Second))
	require.Len(t, groups, 3)
	groups, _ = defaultPace.choose(views, start.Add(8*time.Minute))
	require.Empty(t, groups)
	groups, _ = defaultPace.choose(views, start.Add(9*time.Minute))
	require.Len(t, groups, tablesInTurn)
	require.Same(t, views[199], groups[0][0])
}

func TestViewsShareAReadUnlessOneHasFallenBehind(t *testing.T) {
	now := time.Now()
	long, lately := now.Add(-time.Hour), now.Add(-time.Second)
	a, b := viewOf("t", lately, partWay(90, 0.9)), viewOf("t", lately, partWay(90, 0.9))
	behind, rested := viewOf("t", long, partWay(10, 0.1)), viewOf("t", long, nil)
	chosen := func(views ...*view) [][]*view {
		groups, _ := defaultPace.choose(views, now)
		return groups
	}
	require.Equal(t, [][]*view{{behind}}, chosen(a, b, behind, rested))
	behind.obstacle = "its target is down"
	require.Equal(t, [][]*view{{a, b}}, chosen(a, b, behind, rested))
	require.Equal(t, [][]*view{{rested}}, chosen(behind, rested))

	behind.obstacle, behind.Report.FailingSince, behind.Progress.Turned = "", &long, lately
	require.Equal(t, [][]*view{{rested}}, chosen(behind, rested))
	a.Progress.Spent = time.Second
	require.Empty(t, chosen(a), "it has kept its target busy for over a tenth of the time")
}
