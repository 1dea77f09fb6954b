package capture

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

func TestAnEraContinuesOnlyWhileAllEvidenceAgrees(t *testing.T) {
	began, broken, drained := schema.Era{Fork: 10}, schema.Era{}, schema.Era{Drained: true}
	promoted := func(e *evidence) { e.timeline, e.fork = 3, 900 }
	// dropped loses the slot of a server that has not restarted, and makes one more change.
	dropped := func(also func(*evidence)) func(*evidence) {
		return func(e *evidence) { e.slot, e.uninterrupted = source.Slot{}, true; also(e) }
	}
	slotLost := schema.Era{SlotLost: true}
	for name, c := range map[string]struct {
		change func(*evidence)
		reason string
		start  schema.Era
	}{
		"nothing changed":            {func(*evidence) {}, "", began},
		"a crash set the slot back":  {func(e *evidence) { e.slot.Confirmed = 400 }, "", began},
		"beats were not published":   {func(e *evidence) { e.state.Beat = 90 }, "", began},
		"first capture":              {func(e *evidence) { e.published = broker.History{} }, "no history", broken},
		"slot dropped":               {func(e *evidence) { e.slot = source.Slot{} }, "is gone", broken},
		"slot invalidated":           {func(e *evidence) { e.slot.Lost = true }, "invalidated", broken},
		"slot advanced":              {func(e *evidence) { e.slot.Confirmed++ }, "another program", broken},
		"crash while an era started": {func(e *evidence) { e.state.Era++ }, "disagree", broken},
		"another system":             {func(e *evidence) { e.system = "b" }, "another database system", broken},
		"older copy":                 {func(e *evidence) { e.state.Beat-- }, "older copy", broken},
		"WAL ends before Kafka":      {func(e *evidence) { e.flushed = 600 }, "older copy", broken},
		"last commit was not resent": {func(e *evidence) { e.published.Rewound = true }, "older copy", broken},
		"promoted":                   {promoted, "another timeline", schema.Era{Fork: 900}},
		"promoted while behind": {
			func(e *evidence) { promoted(e); e.state.Beat-- }, "another timeline", schema.Era{Fork: 900},
		},
		"promoted without the slot": {func(e *evidence) { promoted(e); e.slot = source.Slot{} }, "is gone", broken},
		"back on the old primary":   {func(e *evidence) { e.timeline = 1 }, "another timeline", broken},
		"resumed":                   {func(e *evidence) { e.published.Drained = true }, "paused", drained},
		"resumed after an upgrade": {
			func(e *evidence) { e.published.Drained, e.system, e.timeline = true, "b", 1 }, "paused", drained,
		},
		"resumed by hand": {
			func(e *evidence) { e.published.Drained = true; e.slot.Confirmed++ }, "another program", broken,
		},
		"copy from before the end of the drain": {
			func(e *evidence) { e.published.Drained, e.published.Closing = true, 71 }, "older copy", broken,
		},
		"only the slot is gone": {dropped(func(*evidence) {}), "is gone", slotLost},
		"only the slot is invalidated": {
			func(e *evidence) { e.slot.Lost, e.uninterrupted = true, true }, "invalidated", slotLost,
		},
		"no slot on a promoted standby": {dropped(promoted), "is gone", broken},
		"no slot on an older copy":      {dropped(func(e *evidence) { e.state.Beat-- }), "is gone", broken},
		"no slot on another system":     {dropped(func(e *evidence) { e.system = "b" }), "is gone", broken},
		"no slot in another era":        {dropped(func(e *evidence) { e.state.Era-- }), "is gone", broken},
		"no slot, and WAL is missing":   {dropped(func(e *evidence) { e.flushed = 600 }), "is gone", broken},
		"no slot after a rewind":        {dropped(func(e *evidence) { e.published.Rewound = true }), "is gone", broken},
		"copy from before the pause": {
			func(e *evidence) { e.published.Drained = true; e.state.Beat-- }, "older copy", broken,
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := evidence{
				published: broker.History{Era: 4, System: "a", Timeline: 2, Beat: 70, Start: began},
				state:     source.State{Era: 4, Beat: 70, Acknowledged: 500},
				slot:      source.Slot{Exists: true, Confirmed: 500},
				system:    "a", timeline: 2, flushed: 700,
			}
			e.published.Last.LSN = 600
			c.change(&e)
			reason, start := e.newEraReason()
			require.Contains(t, reason, c.reason)
			require.Equal(t, c.reason == "", reason == "", reason)
			require.Equal(t, c.start, start)
		})
	}
}
