// Package reshard moves shard keys between shards while the application writes.
//
// A move copies the keys' rows through Kafka to their new shards and verifies the copy. It then switches ownership in
// short cutovers, one for each unit (a bucket of the keys that go from one shard to another). At the end it deletes the
// rows from the side that does not own them.
//
// The CLI stores a Command in the control database (client.go). One process with the reshard role at a time is the
// coordinator, which runs the replicas and executes the command. Ownership of a key is decided on the shards alone, so
// the coordinator can die at any point, and the next one learns from the shards how far it got.
//
// Start with coordinator.step in coordinator.go, and then read cutover.go.
package reshard

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/fence"
	"github.com/shardstream/shardstream/internal/pg"
)

// Resharder plans moves, sends commands to their coordinator, and runs the reshard role.
type Resharder struct {
	*pipeline.Pipeline
	// Log is the pipeline's, with the role's name added.
	Log zerolog.Logger

	// fences is set by Run.
	fences *fence.Keeper
}

// New works on a pipeline's servers.
func New(p *pipeline.Pipeline) *Resharder {
	return &Resharder{Pipeline: p, Log: p.Log.With().Str("role", "reshard").Logger()}
}

// ErrNoMove is returned for a command when no move is open.
var ErrNoMove = errors.New("no move is open: begin one with `shardstream reshard start`")

// Phase is how far a move's copy has got. Which keys have switched is in the placement.
type Phase string

// A move goes through these phases in order, and ends in one of the last two. Up to Ready, any loss of changes takes it
// back to Preparing. Cleaning deletes the copies, and Sealing records the final placement.
const (
	Preparing Phase = "preparing"
	Copying   Phase = "copying"
	Verifying Phase = "verifying"
	Ready     Phase = "ready"
	Cleaning  Phase = "cleaning"
	Sealing   Phase = "sealing"
	Finished  Phase = "finished"
	Cancelled Phase = "cancelled"
)

// Action is what a command tells the coordinator to do.
type Action string

// Each action is also the name of its subcommand.
const (
	SwitchReads  Action = "switch-reads"
	SwitchWrites Action = "switch-writes"
	Rollback     Action = "rollback"
	Finish       Action = "finish"
	Cancel       Action = "cancel"

	ConfirmMigration Action = "confirm-migration"
)

// endsMove tells whether the action closes the move. Such a command has no timeout.
func (a Action) endsMove() bool { return a == Finish || a == Cancel }

// handsOver tells whether the action has cutovers.
func (a Action) handsOver() bool { return a == SwitchWrites || a == Rollback }

// The defaults of a Command.
const (
	DefaultBudget  = 40 * time.Millisecond
	DefaultTimeout = 30 * time.Second
	DefaultGrace   = 5 * time.Second
)

// Command is an action with its limits. It is stored in the column moves."order".
type Command struct {
	Action Action `json:"action,omitempty"`
	// Budget is how long one cutover may block its unit's writers before it gives up.
	Budget time.Duration `json:"budget,omitempty"`
	// Timeout is how long a switch or rollback may go on failing. It starts again after each cutover.
	Timeout time.Duration `json:"patience,omitempty"`
	// Grace is how long readers get to learn of the last switch before the copies are deleted.
	Grace time.Duration `json:"grace,omitempty"`
	// Leave adds to Request.Leave.
	Leave []string `json:"leave,omitempty"`
}

// moveState is the coordinator's durable state. It is stored in the column moves.progress.
type moveState struct {
	Phase Phase `json:"phase"`
	// Adopted is set if another tool has moved the rows, so that nothing is copied or deleted.
	Adopted bool `json:"adopted,omitempty"`
	// Recovered is set when the rest of the state is lost or may be out of date, until resumeFromShards has run. The
	// recovery in package control sets it, and so depends on the JSON names of these fields.
	Recovered bool `json:"recovered,omitempty"`
	// Generation is the epoch at which the current copy began, or 0 before any row was copied.
	Generation int64 `json:"generation,omitempty"`
	// Tables are those that were copied. The move deletes no row of any other.
	Tables []string `json:"tables,omitempty"`
	// Relations has the OIDs of those tables, by shard, so that they are recognised after a rename.
	Relations map[string][]uint32 `json:"relations,omitempty"`
	// Leaves has those of their partitions, so that one is recognised after it has been detached.
	Leaves map[string][]uint32 `json:"leaves,omitempty"`
	// Leave is Request.Leave.
	Leave []string `json:"leave,omitempty"`
	// Migrated is set if a table's columns have changed since the copy began, which can make it differ.
	Migrated bool `json:"migrated,omitempty"`
	// ReadsRecalled is set if readers may be using a copy that has to be made again. They must be routed back to the
	// owners before it is deleted.
	ReadsRecalled bool `json:"reads_recalled,omitempty"`
	// Held is set once the coordinator has seen that the move is paused.
	Held bool `json:"held,omitempty"`
	// Ending is Finish or Cancel, once that can no longer be undone.
	Ending Action `json:"ending,omitempty"`
	// Answered is the serial of the last command that has completed. Failure is its error, if it failed.
	Answered int64  `json:"answered,omitempty"`
	Failure  string `json:"failure,omitempty"`
	// Waiting is what blocks the coordinator, if that should pass by itself. Problem is used if it needs an operator.
	Waiting string `json:"waiting,omitempty"`
	Problem string `json:"problem,omitempty"`

	// PlannedRows is the plan's estimate of the rows that move, and Progress that of the current copy.
	PlannedRows int64    `json:"planned_rows,omitempty"`
	Progress    Progress `json:"copy,omitzero"`

	Cutovers     int           `json:"cutovers,omitempty"`
	LongestPause time.Duration `json:"longest_pause,omitempty"`
}

// moveRecord is a row of the table moves. Its ID is that of the placement.Move, which says which keys go where.
type moveRecord struct {
	ID int64
	// Serial counts the commands. A later one replaces an earlier one that is still running.
	Serial      int64
	LastCommand Command
	Paused      bool
	State       moveState
	Closed      bool
	// Epoch is the latest that the control database has. IsCopy is set if that has been restored and awaits recovery.
	Epoch  int64
	IsCopy bool
}

// pending returns the action of the command that has yet to complete, or "".
func (m *moveRecord) pending() Action {
	if m.Serial == m.State.Answered {
		return ""
	}
	return m.LastCommand.Action
}

// readMove returns the move with an id, or the latest move if id is 0. It returns nil if there is none.
func (r *Resharder) readMove(ctx context.Context, db pg.Querier, id int64) (*moveRecord, error) {
	move, err := pg.One[moveRecord](ctx, r.Control.Schema.On(db), `
		SELECT id, serial, "order", paused, progress, closed_at IS NOT NULL,
		       (SELECT coalesce(max(epoch), 0) FROM {schema}.placements), `+control.IsCopySQL+`
		FROM {schema}.moves WHERE $1::bigint IN (id, 0) ORDER BY id DESC LIMIT 1`, id)
	if err != nil {
		return nil, pg.NotSetUp(pg.IgnoreNoRows(err))
	}
	return &move, nil
}
