package reshard

import (
	"context"
	"time"
)

// Status is the open move, or else the last one.
type Status struct {
	Epoch int64 `json:"epoch"`
	// Move is 0, and Phase empty, if there has been none.
	Move   int64 `json:"move"`
	Open   bool  `json:"open"`
	Phase  Phase `json:"phase"`
	Paused bool  `json:"paused"`
	// Coordinated is whether any process has the reshard role.
	Coordinated bool `json:"coordinated"`
	// Order is the one under way.
	Order Action `json:"order,omitempty"`

	Units int `json:"units"`
	// Reads and Writes count the units that have been switched.
	Reads  int    `json:"reads_switched"`
	Writes int    `json:"writes_switched"`
	Copies []Copy `json:"copies"`

	Cutovers int `json:"cutovers"`
	// LongestPause is as the coordinator timed it.
	LongestPause float64 `json:"longest_pause_ms"`
	Waiting      string  `json:"waiting,omitempty"`
	Problem      string  `json:"problem,omitempty"`
}

// Copy is a backfill of moving rows that is under way.
type Copy struct {
	Shard string  `json:"shard"`
	Table string  `json:"table"`
	Rows  int64   `json:"rows"`
	Done  float64 `json:"done"`
	Error string  `json:"error,omitempty"`
}

// Status needs only the control database. The shards that answer add how far their copies are.
func (r *Resharder) Status(ctx context.Context) (*Status, error) {
	status := &Status{Copies: []Copy{}}
	move, err := r.readMove(ctx, r.Control.Pool, 0)
	if err != nil {
		return nil, err
	}
	if status.Coordinated, err = r.coordinated(ctx); err != nil {
		return nil, err
	}
	p, err := r.Control.PlacementAfter(ctx, 0)
	if p == nil {
		return status, err
	}
	if status.Epoch = p.Epoch; move != nil {
		status.Move, status.Open, status.Paused, status.Order = move.ID, !move.Closed, move.Paused, move.pending()
		status.Phase, status.Waiting, status.Problem = move.Progress.Phase, move.Progress.Waiting, move.Progress.Problem
		status.Cutovers, status.LongestPause = move.Progress.Cutovers, float64(move.Progress.LongestPause.Microseconds())/1000
	}
	if p.Move == nil {
		return status, nil
	}
	course, err := r.course(p)
	if err != nil {
		return nil, err
	}
	status.Units, status.Reads, status.Writes = len(course.units), max(len(p.Move.Reads), len(p.Move.Writes)), len(p.Move.Writes)
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	for _, name := range course.names() {
		open, _ := course.shards[name].OpenBackfills(ctx) // the coordinator reports a shard that is down
		for _, b := range open {
			if b.Moving {
				status.Copies = append(status.Copies, Copy{name, b.Table, b.Progress.Rows, b.Progress.Fraction(), b.Error})
			}
		}
	}
	return status, nil
}
