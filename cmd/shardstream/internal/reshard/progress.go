package reshard

import (
	"math"
	"time"
)

const (
	// What each kind of work takes on a small server, in seconds. Only their ratios matter, since the time left goes by
	// the pace that is measured.
	copyRowCost, compareRowCost, scanPageCost = 5e-6, 1.5e-6, 10e-6
	// The pace is that of the last paceWindow, and unknown until it has been watched for leastWatched.
	paceWindow, leastWatched = 20 * time.Second, 900 * time.Millisecond
)

// Progress is how far a move has got towards a verified copy, over all its tables and shards.
type Progress struct {
	// Copied counts the rows that the new shards have committed. Rows is how many there are to copy, which is an
	// estimate until they all have been.
	Copied int64 `json:"rows_copied"`
	Rows   int64 `json:"rows"`
	// Done is from 0 to 1, and covers the verification too.
	Done float64 `json:"done"`
	// SecondsLeft is 0 if it is not known: at first, and while the move stands still.
	SecondsLeft float64 `json:"seconds_left,omitempty"`
}

// work is what a copy has done so far.
type work struct {
	// planned is the plan's estimate of the rows, or 0 if it has been lost.
	planned, copied, compared float64
	// scanned is how many of the source tables' pages have been read. complete is set once every row has been copied.
	scanned, pages float64
	complete       bool
}

// rows is the best guess of how many rows move. The plan's is better than one from the pages read so far, since a
// tenant's rows can be anywhere in a table, unless it has proved to be far too low.
func (w work) rows() float64 {
	const refuted = 1.25
	switch {
	case w.complete:
		return w.copied
	case w.copied > refuted*w.planned && w.scanned > 0:
		return w.copied * w.pages / w.scanned
	}
	return max(w.planned, w.copied)
}

// cost weighs the work that is done and that is left. rowsPerSecond is the limit on reading, or 0.
func (w work) cost(rowsPerSecond int) (done, left float64) {
	var throttled float64
	if rowsPerSecond > 0 {
		throttled = 1 / float64(rowsPerSecond)
	}
	copying, comparing, rows := max(copyRowCost, throttled), max(compareRowCost, throttled), w.rows()
	// Rows that are written during the comparison make it read their table once more.
	toCompare := rows
	if w.compared > 1.1*rows {
		toCompare = max(2*rows, w.compared)
	}
	done = w.copied*copying + w.scanned*scanPageCost + w.compared*comparing
	left = (rows-w.copied)*copying + (w.pages-w.scanned)*scanPageCost + max(0, toCompare-w.compared)*comparing
	return done, left
}

// pace remembers how much had been done at some recent times.
type pace []paceMark

type paceMark struct {
	at   time.Time
	done float64
}

// advance returns the progress after some work. It never goes back from the last, though an estimate may grow.
func (p *pace) advance(last Progress, w work, rowsPerSecond int, now time.Time) Progress {
	done, left := w.cost(rowsPerSecond)
	// The wait for the first rows says nothing of the pace.
	for len(*p) > 1 && (now.Sub((*p)[0].at) > paceWindow || (*p)[1].done == 0) {
		*p = (*p)[1:]
	}
	*p = append(*p, paceMark{now, done})
	next := Progress{Copied: int64(w.copied), Rows: int64(w.rows()), Done: last.Done}
	if done > 0 {
		const almost = 0.99
		next.Done = max(last.Done, min(almost, math.Round(1000*done/(done+left))/1000))
	}
	if first := (*p)[0]; now.Sub(first.at) >= leastWatched && done > first.done {
		next.SecondsLeft = max(1, math.Round(left/(done-first.done)*now.Sub(first.at).Seconds()))
	}
	return next
}
