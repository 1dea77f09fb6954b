package checkpoint

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/schema"
)

func TestAViewLacksOnlyChangesWhileNothingButItsSlotWasLost(t *testing.T) {
	const view = "v"
	heard := time.Date(2027, 1, 2, 10, 0, 0, 0, time.UTC)
	type step func(*State, *Source)
	enter := func(eras uint64, start schema.Era) step {
		return func(_ *State, s *Source) {
			s.EnterEra(s.Highest.Era+eras, start, []string{view})
			s.Time = s.Time.Add(time.Minute)
		}
	}
	loseSlot := enter(1, schema.Era{SlotLost: true})
	gap := func(_ *State, s *Source) { s.Lose(view) }
	narrow := func(lacks bool) step {
		return func(_ *State, s *Source) { s.AddNarrowGap(view, NarrowGap{Backfill: 7, Lacks: lacks}) }
	}
	fill := func(_ *State, s *Source) {
		s.Begin(1, &Backfill{Views: []string{view}})
		s.Close(1)
	}
	for name, c := range map[string]struct {
		steps []step
		until time.Time
	}{
		"once":                       {[]step{loseSlot}, heard},
		"twice":                      {[]step{loseSlot, loseSlot}, heard},
		"again after its backfill":   {[]step{loseSlot, fill, loseSlot}, heard.Add(time.Minute)},
		"while a partition is swept": {[]step{narrow(false), loseSlot}, heard},
		"backfilled":                 {steps: []step{loseSlot, fill}},
		"while it was loading":       {steps: []step{gap, loseSlot}},
		"while a partition arrived":  {steps: []step{narrow(true), loseSlot}},
		"within a transaction":       {steps: []step{func(_ *State, s *Source) { s.Unfinished = 9 }, loseSlot}},
		"after an unknown era":       {steps: []step{enter(2, schema.Era{SlotLost: true})}},
		"after a restore":            {steps: []step{enter(1, schema.Era{}), loseSlot}},
		"before a restore":           {steps: []step{loseSlot, enter(1, schema.Era{})}},
		"before a gap":               {steps: []step{loseSlot, gap}},
		"before a pause":             {steps: []step{loseSlot, func(_ *State, s *Source) { s.Pause(view, "why") }}},
		"before a tenant's gap": {steps: []step{
			loseSlot, func(_ *State, s *Source) { s.LoseTenants(view, []string{"7"}, TenantGap{}) },
		}},
		"before the log was lost": {steps: []step{loseSlot, func(s *State, _ *Source) { s.LoseViews([]string{view}) }}},
	} {
		t.Run(name, func(t *testing.T) {
			from := &Source{Highest: schema.Position{Era: 1}, Time: heard}
			state := New(0)
			state.Partitions, state.Views, state.Sources["s1"] = 1, []string{view}, from
			for _, step := range c.steps {
				step(state, from)
			}
			stored := Set{}
			require.NoError(t, stored.Add(0, state.Parts().Join()))
			require.Equal(t, c.until, stored.CompleteUntilSlotLost(view, "s1"))
		})
	}
}

func TestASetReachesTheLogsEndOnlyInEveryPartition(t *testing.T) {
	ends := []broker.Span{{Next: 5}, {Next: 9}, {Next: 3}}
	require.True(t, Set{0: {Next: 6, Partitions: 2}, 1: {Next: 9}}.Reach(ends), "the third is not in use")
	require.False(t, Set{0: {Next: 6, Partitions: 2}, 1: {Next: 8}}.Reach(ends))
	require.False(t, Set{0: {Next: 6, Partitions: 2}}.Reach(ends))
	require.False(t, Set{}.Reach(ends))
}
