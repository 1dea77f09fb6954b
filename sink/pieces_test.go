package sink_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink/sinktest"
)

func large(merchant int64, word string) sinktest.Row {
	return noted(order(merchant, 1), strings.Repeat(word, 100))
}

// forEveryRestart checks that no moment of a restart changes the result, and that no change is given twice.
func forEveryRestart(t *testing.T, story func(r *rig) ([]sinktest.Record, []sinktest.Row)) {
	t.Parallel()
	for name, restarts := range map[string]bool{"in one reading": false, "with a restart after each record": true} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1)
			records, rows := story(r)
			for _, record := range records {
				r.Write(record)
				if restarts {
					r.CatchUp(r.target)
				}
			}
			r.apply(r.a.Progress(), r.b.Progress())
			r.expect(rows...)
			require.Equal(t, len(rows), r.target.given)
			require.Zero(t, r.stored()[0].Rewind, "no unfinished value is kept")
		})
	}
}

func TestPiecesOfTwoSourcesMayInterleave(t *testing.T) {
	forEveryRestart(t, func(r *rig) ([]sinktest.Record, []sinktest.Row) {
		rows := []sinktest.Row{large(1, "one "), large(2, "two "), order(3, 3)}
		x, y := r.a.Insert(rows[0]).Pieces(3), r.b.Insert(rows[1]).Pieces(2)
		return []sinktest.Record{x[0], y[0], x[1], y[1], r.b.Insert(rows[2]), x[2]}, rows
	})
}

func TestRepeatedPiecesMakeOneValue(t *testing.T) {
	forEveryRestart(t, func(r *rig) ([]sinktest.Record, []sinktest.Row) {
		row := large(1, "one ")
		x := r.a.Insert(row).Pieces(3)
		return []sinktest.Record{x[0], x[1], x[1], x[0], x[1], x[2], x[2], x[0], x[1], x[2]}, []sinktest.Row{row}
	})
}

func TestPiecesOfAReaderWithOtherColumnsAreKeptApart(t *testing.T) {
	forEveryRestart(t, func(r *rig) ([]sinktest.Record, []sinktest.Row) {
		second, row := *r.a, large(1, "two ")
		x, y := r.a.Insert(large(1, "one ")).Pieces(3), second.Insert(row).Pieces(3)
		return []sinktest.Record{x[0], y[0], x[1], y[1], y[2], x[2]}, []sinktest.Row{row}
	})
}

func TestPiecesOfAReaderThatCutsDifferentlyAreKeptApart(t *testing.T) {
	forEveryRestart(t, func(r *rig) ([]sinktest.Record, []sinktest.Row) {
		row := large(1, "one ")
		complete := r.a.Insert(row)
		x, y := complete.Pieces(3), complete.Pieces(2)
		return []sinktest.Record{x[0], y[0], y[1]}, []sinktest.Row{row}
	})
}

// A commit's LSN can equal the end of the one before, which is what progress reports.
func TestProgressUpToAValuesCommitDoesNotAbandonIt(t *testing.T) {
	forEveryRestart(t, func(r *rig) ([]sinktest.Record, []sinktest.Row) {
		second, row := *r.a, large(1, "one ")
		progress, x := second.Progress(), r.a.Insert(row).Pieces(2)
		return []sinktest.Record{progress, x[0], progress, x[1]}, []sinktest.Row{row}
	})
}

func TestAValueThatItsSourceHasPassedIsForgotten(t *testing.T) {
	forEveryRestart(t, func(r *rig) ([]sinktest.Record, []sinktest.Row) {
		x, y := r.a.Insert(large(1, "one ")).Pieces(2), r.b.Insert(large(2, "two ")).Pieces(2)
		return []sinktest.Record{x[0], y[0], r.b.NextEra(schema.Era{}), y[1]}, nil
	})
}

func TestAValueThatFailsItsChecksumStopsTheTarget(t *testing.T) {
	r := newRig(t, 1)
	x := r.a.Insert(large(1, "one ")).Pieces(2)
	x[1].Value = x[1].Value[1:]
	r.Write(x...)
	err := r.Consume(r.target)
	require.ErrorIs(t, err, schema.ErrMalformed)
	require.ErrorContains(t, err, "partition 0, offset 1")
	r.expect()
}
