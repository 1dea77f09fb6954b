// Package reshard moves shard keys between shards while the application writes.
//
// Commands leave an Order in the control database. One process with the reshard role at a time is the
// coordinator: it runs the replicas and carries the order out. Who owns a key is decided on the shards alone,
// so the coordinator can die anywhere and the next one finds out from them how far it got.
package reshard

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
)

// Resharder is what resharding needs of a pipeline.
type Resharder struct {
	Config  *config.Config
	Kafka   *broker.Client
	Shards  source.Shards
	Control *control.DB
	Log     zerolog.Logger
}

// Usage is a mistake in how a command was called.
type Usage string

func (u Usage) Error() string { return string(u) }

// ErrNoMove is the answer to an order when no move is open.
var ErrNoMove = errors.New("no move is open: begin one with `shardstream reshard start`")

// Phase is how far a move's copy has got. Which keys have switched is in the placement.
type Phase string

// A move goes through these in order. Up to Ready, a loss of changes takes it back to Preparing.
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

// Action is what an operator can order.
type Action string

// Each is also the name of its command.
const (
	SwitchReads  Action = "switch-reads"
	SwitchWrites Action = "switch-writes"
	Rollback     Action = "rollback"
	Finish       Action = "finish"
	Cancel       Action = "cancel"
)

// The defaults of an Order.
const (
	DefaultBudget   = 40 * time.Millisecond
	DefaultPatience = 30 * time.Second
	DefaultGrace    = 5 * time.Second
)

// Order is an action with its limits.
type Order struct {
	Action Action `json:"action,omitempty"`
	// Budget is how long one cutover may hold up its unit's writers before it gives up.
	Budget time.Duration `json:"budget,omitempty"`
	// Patience is how long a switch keeps trying without getting any further.
	Patience time.Duration `json:"patience,omitempty"`
	// Grace is how long readers get to learn of the last switch before the copies are deleted.
	Grace time.Duration `json:"grace,omitempty"`
}

// Progress is the coordinator's durable state.
type Progress struct {
	Phase Phase `json:"phase"`
	// Adopted is set if another tool has moved the rows, so that nothing is copied or deleted.
	Adopted bool `json:"adopted,omitempty"`
	// Generation is the epoch at which the present copy began, or 0 before any row was copied.
	Generation int64 `json:"generation,omitempty"`
	// Tables are those that were copied. The move deletes no row of any other.
	Tables []string `json:"tables,omitempty"`
	// Relations has, by shard, the OIDs of those tables, by which they are known after a rename.
	Relations map[string][]uint32 `json:"relations,omitempty"`
	// Leave is the request's.
	Leave []string `json:"leave,omitempty"`
	// Partitions has, by shard, the OIDs of those tables' partitions.
	Partitions map[string][]uint32 `json:"partitions,omitempty"`
	// ReadsRecalled is set when a copy that was being read has to be made again.
	ReadsRecalled bool `json:"reads_recalled,omitempty"`
	// Ending is Finish or Cancel, once there is no way back.
	Ending Action `json:"ending,omitempty"`
	// Answered is the serial of the last order that was carried out or, with Failure, given up.
	Answered int64  `json:"answered,omitempty"`
	Failure  string `json:"failure,omitempty"`
	// Waiting is what the coordinator is held up by, and Problem the same if it takes an operator.
	Waiting string `json:"waiting,omitempty"`
	Problem string `json:"problem,omitempty"`

	Cutovers     int           `json:"cutovers,omitempty"`
	LongestPause time.Duration `json:"longest_pause,omitempty"`
}

// Move is a row of the control database. Its ID is that of the placement.Move that says which keys go where.
type Move struct {
	ID int64
	// Serial counts the orders. A later one replaces an earlier one that is still under way.
	Serial   int64
	Order    Order
	Paused   bool
	Progress Progress
	Closed   bool
}

// pending is the action still to be carried out, or "".
func (m *Move) pending() Action {
	if m.Serial == m.Progress.Answered {
		return ""
	}
	return m.Order.Action
}

// readMove gives the move with an id, or for 0 the latest. It is nil if there is none.
func (r *Resharder) readMove(ctx context.Context, db pg.Querier, id int64) (*Move, error) {
	moves, err := pg.All[Move](ctx, db, r.Control.Schema.SQL(`
		SELECT id, serial, "order", paused, progress, closed_at IS NOT NULL FROM {schema}.moves WHERE $1::bigint IN (id, 0) ORDER BY id DESC LIMIT 1`), id)
	if err != nil || len(moves) == 0 {
		return nil, pg.NotSetUp(err)
	}
	return &moves[0], nil
}
