package sink

import (
	"slices"
	"sync/atomic"

	"github.com/shardstream/shardstream/internal/checkpoint"
)

// A sweep scans a whole view, and no heartbeat is applied meanwhile. A target that must stay fresh therefore gets the
// sweep of a backfill in steps, one with each batch. That is safe because a row which a sweep may remove stays
// removable: whatever writes it later gives it a higher version.
//
// The backfill stays open in the checkpoint, marked as ended, until the last step. So a view that was incomplete stays
// so for that long, and a session that starts meanwhile scans again.

// SweepStep is a part of a scan, for a Target whose Pace has SweepsInSteps. Apply does a bounded amount of it after the
// batch's Work, and updates Cursor or sets Done. The Work that comes with the first step can write rows to be swept.
type SweepStep struct {
	View   View
	Sweeps []Sweep
	// Cursor is the target's own note of how far it has got. It is nil for the first step.
	Cursor any
	Done   bool
}

// scan is the steps of one view, for all backfills that had ended when it began.
type scan struct {
	// step belongs to the goroutine that applies batches, which sets done once the last is stored.
	step      SweepStep
	done      atomic.Bool
	backfills []endedBackfill
}

type endedBackfill struct {
	feed
	id       int64
	backfill *checkpoint.Backfill
}

// advanceScan closes the backfills of a scan that is done, and gives the batch a step if any backfill needs one.
func (s *session) advanceScan() {
	if s.scan != nil && s.scan.done.Load() {
		for _, ended := range s.scan.backfills {
			ended.SweptInSteps(s.scan.step.View.ID(), ended.id, ended.backfill)
		}
		s.touchScanned()
		s.scan = nil
	}
	if s.scan == nil {
		s.scan = s.nextScan()
	}
	s.batch.scan = s.scan
	if s.scan != nil {
		s.touchScanned() // their checkpoints fence the step
	}
}

func (s *session) touchScanned() {
	s.batch.urgent = true
	for _, ended := range s.scan.backfills {
		s.batch.touch(ended.partition)
	}
}

// nextScan picks the view of the backfill that began first in some partition, so that none waits for ever.
func (s *session) nextScan() *scan {
	var all []endedBackfill
	for _, p := range s.partitions {
		if !p.mayHaveEnded {
			continue
		}
		before := len(all)
		for name, source := range p.Sources {
			for id, backfill := range source.Open {
				if backfill.Ended {
					all = append(all, endedBackfill{feed{p, source, name}, id, backfill})
				}
			}
		}
		p.mayHaveEnded = len(all) > before
	}
	if len(all) == 0 {
		return nil
	}
	first := all[0]
	for _, ended := range all {
		if ended.partition == first.partition && ended.backfill.Offset < first.backfill.Offset {
			first = ended
		}
	}
	view := s.views.byID[first.backfill.Views[0]]
	next := &scan{step: SweepStep{View: view.View}}
	for _, ended := range all {
		if slices.Contains(ended.backfill.Views, view.id) {
			next.backfills = append(next.backfills, ended)
			next.step.Sweeps = append(next.step.Sweeps, ended.sweepOf(ended.backfill))
		}
	}
	return next
}
