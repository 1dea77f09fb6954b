package reshard

import (
	"context"
	"time"

	"github.com/shardstream/shardstream/internal/control"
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
	// Command is the action of the pending command.
	Command Action `json:"order,omitempty"`

	Units int `json:"units"`
	// Reads and Writes count the units that have been switched.
	Reads  int    `json:"reads_switched"`
	Writes int    `json:"writes_switched"`
	Copies []Copy `json:"copies"`
	// Progress is that of the latest copy.
	Progress Progress `json:"progress"`

	Cutovers int `json:"cutovers"`
	// LongestPause is as the coordinator timed it.
	LongestPause float64 `json:"longest_pause_ms"`
	Waiting      string  `json:"waiting,omitempty"`
	Problem      string  `json:"problem,omitempty"`
}

// IsCopying tells whether the move is making its copy, or verifying it.
func (s *Status) IsCopying() bool { return s.Phase == Copying || s.Phase == Verifying }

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
	if status.Coordinated, err = r.Control.Leased(ctx, control.Coordinating); err != nil {
		return nil, err
	}
	p, err := r.Control.PlacementAfter(ctx, 0)
	if p == nil {
		return status, err
	}
	status.Epoch = p.Epoch
	if move != nil {
		status.Move, status.Open, status.Paused, status.Command = move.ID, !move.Closed, move.Paused, move.pending()
		status.Phase, status.Waiting, status.Problem = move.State.Phase, move.State.Waiting, move.State.Problem
		status.Cutovers, status.Progress = move.State.Cutovers, move.State.Progress
		if status.Paused || !status.Coordinated || status.Problem != "" || !status.IsCopying() {
			status.Progress.SecondsLeft = 0
		}
		status.LongestPause = float64(move.State.LongestPause.Microseconds()) / 1000
	}
	if p.Move == nil {
		return status, nil
	}
	topology, err := r.newTopology(p)
	if err != nil {
		return nil, err
	}
	status.Units, status.Writes = len(topology.units), len(p.Move.Writes)
	status.Reads = max(len(p.Move.Reads), status.Writes)
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	for _, name := range topology.names() {
		open, _ := topology.shards[name].OpenBackfills(ctx) // the coordinator reports a shard that is down
		for _, b := range open {
			if b.Moving {
				status.Copies = append(status.Copies, Copy{
					Shard: name, Table: b.Table, Rows: b.Cursor.Rows, Done: b.Cursor.Fraction(), Error: b.Error,
				})
			}
		}
	}
	return status, nil
}
