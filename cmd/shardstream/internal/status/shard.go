package status

import (
	"cmp"
	"context"
	"errors"

	"github.com/shardstream/shardstream/internal/balance"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/conflict"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/fence"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/internal/source"
)

// Shard is the state of one shard's capture.
type Shard struct {
	Name string `json:"name"`
	// State is streaming, stalled (its slot is held to no avail), idle (no process reads it), paused or unreachable.
	State string `json:"state"`
	// Slot is one of slotStates, or empty if the shard is unreachable.
	Slot string `json:"slot"`
	// Reader is the host and process id of the process that reads it. It is empty if the control database names none.
	Reader string `json:"reader"`
	// Failing is set from the time that capture meets an error until it has recovered.
	Failing bool `json:"failing"`
	// Stalled is set if capture makes no progress. The cause is among the Problems.
	Stalled bool   `json:"stalled"`
	Era     uint64 `json:"era"`
	// RetainedWAL is what the slot keeps on the shard's disk, and Lag the part that Kafka is not yet known to have.
	RetainedWAL int64 `json:"retained_wal_bytes"`
	Lag         int64 `json:"lag_bytes"`
	// WALLimit is the RetainedWAL at which capture gives up the slot. GivenUp is set until there is a new one.
	WALLimit  int64      `json:"wal_limit_bytes"`
	GivenUp   bool       `json:"slot_given_up"`
	Backfills []Backfill `json:"backfills"`
	Problems  []string   `json:"problems"`
	LeftOut   []LeftOut  `json:"left_out"`
	// Conflicts are also among the Problems. Scanning lists the tables that are still being searched for conflicts.
	Conflicts []conflict.Finding `json:"conflicts"`
	Scanning  []string           `json:"scanning"`

	progress   source.Progress
	diagnosis  source.Diagnosis
	comparison conflict.Report
	// absent lists the tables that the configuration names and the shard lacks.
	absent []string
	notes  []string
}

// Backfill is an unfinished backfill.
type Backfill struct {
	ID      int64   `json:"id"`
	Table   string  `json:"table"`
	Rows    int64   `json:"rows"`
	Percent float64 `json:"percent"`
	Failing bool    `json:"failing"`
	// WaitsFor names the index stores that have to catch up before it reads more.
	WaitsFor []string `json:"waits_for"`
}

const captureStopped = "capture stopped: "

var slotLost = precondition.SlotIntact.Failed("its replication slot is lost",
	"`shardstream run` makes another and backfills what was missed").Error()

var slotStates = []string{"active", "inactive", "lost", "missing"}

func slotState(slot source.Slot) string {
	switch {
	case !slot.Exists:
		return "missing"
	case slot.Lost:
		return "lost"
	case slot.Reader == 0 || slot.IsBeingCreated():
		return "inactive"
	}
	return "active"
}

func (s *Status) addReaders(roster control.Roster) {
	readers := balance.Readers(roster)
	for i := range s.Shards {
		s.Shards[i].Reader = roster.Members[readers[s.Shards[i].Name]].Process
	}
}

func (p reader) shardStatus(ctx context.Context, shard *source.Shard, goal func() fence.Goal) Shard {
	status := Shard{
		Name: shard.Name, State: unreachable, Backfills: []Backfill{}, Problems: []string{}, LeftOut: []LeftOut{},
	}
	locks := explainSlowRead(ctx, func(ctx context.Context) (*pg.Blocker, error) {
		return pg.BlockerOfPipeline(ctx, shard)
	})
	err := status.read(ctx, p.Config, shard)
	// A broken precondition is often the cause of an error in reading the rest.
	if status.State != unreachable || errors.Is(err, pg.ErrNotSetUp) {
		err = cmp.Or(status.readPreconditions(ctx, p.Config, shard, goal()), err)
	}
	if err == nil {
		err = status.readTables(ctx, p.Config, shard)
	}
	if err == nil && len(p.Shards) > 1 {
		status.comparison, err = conflict.ReadReport(ctx, p.Config, shard)
	}
	status.Problems = append(append(status.Problems, problemsOf(err)...), locks()...)
	return status
}

func (s *Shard) read(ctx context.Context, cfg *config.Config, shard *source.Shard) error {
	state, err := shard.State(ctx)
	if err != nil {
		return err
	}
	slot, err := shard.ReadSlot(ctx)
	if err != nil {
		return err
	}
	s.Era, s.RetainedWAL, s.Lag = state.Era, slot.Retained, slot.Behind
	s.Slot, s.Failing = slotState(slot), state.Error != ""
	switch {
	case state.Paused:
		s.State = "paused"
	case slot.Reader != 0 && !slot.IsBeingCreated():
		s.State = "streaming"
	default:
		s.State = "idle"
	}
	if s.Failing {
		s.Problems = append(s.Problems, captureStopped+state.Error)
	}
	if err := s.readWAL(ctx, cfg, shard, !state.Paused && (!slot.Exists || slot.Lost)); err != nil {
		return err
	}
	if s.progress, err = shard.Progress(ctx); err != nil {
		return err
	}
	if s.needsDiagnosis(slot) {
		if s.diagnosis, err = shard.Diagnose(ctx, slot); err != nil {
			s.progress = source.Progress{} // without a diagnosis, it would seem that no process is connected
			return err
		}
	}
	backfills, err := shard.OpenBackfills(ctx)
	for _, b := range backfills {
		s.Backfills = append(s.Backfills, Backfill{
			b.ID, b.Table, b.Cursor.Rows, 100 * b.Cursor.Fraction(), b.Error != "",
			append([]string{}, b.Cursor.WaitsFor...),
		})
		if b.Error != "" {
			s.Problems = append(s.Problems, "the backfill of "+b.Table+" is failing: "+b.Error)
		}
	}
	return err
}

// readWAL reads the limit on retained WAL, and says why the slot is lost if it is.
func (s *Shard) readWAL(ctx context.Context, cfg *config.Config, shard *source.Shard, lost bool) error {
	wal, err := shard.RetainedWAL(ctx, cfg)
	s.WALLimit = wal.Limit
	if err != nil || !lost {
		return err
	}
	givenUp, err := shard.GivenUpWAL(ctx)
	problem := slotLost
	if givenUp > 0 {
		s.GivenUp, problem = true, source.SlotGivenUp(givenUp).Error()
	}
	s.Problems = append(s.Problems, problem)
	return err
}
