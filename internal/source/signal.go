package source

import (
	"context"
	"encoding/json"
	"time"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
)

// SignalsTable is the table, in the pipeline's schema, whose inserts are signals.
const SignalsTable = "signals"

// Signal is a message to the shard's capture. It travels through the WAL, so it arrives in order with the data.
type Signal struct {
	// Progress is published to every partition.
	Progress *schema.Progress `json:"progress,omitempty"`
	// Wake asks for a heartbeat now.
	Wake bool `json:"wake,omitempty"`
	// Marker is a nonce. Only the capture session that wrote it acts on it.
	Marker string `json:"marker,omitempty"`
	// Gap is published to every partition. Table, if set, is the table's new schema, which is published first.
	Gap   *schema.Gap     `json:"gap,omitempty"`
	Table json.RawMessage `json:"table,omitempty"`
	// Emptied says that a table, or some tenants' part of it, has lost rows that the WAL has no deletes for.
	Emptied *schema.Scope `json:"emptied,omitempty"`
	// Compare says that a command waits for the shard's rows to be compared with the other shards'.
	Compare bool `json:"compare,omitempty"`
	// Skip has capture ignore the rest of the transaction, such as the rows that a move copies or cleans up.
	Skip bool `json:"skip,omitempty"`
}

// Signal writes a signal to the WAL. In a transaction, capture gets it only if that commits.
func (m Metadata) Signal(ctx context.Context, signal Signal) error {
	payload, err := json.Marshal(signal)
	if err != nil {
		return err
	}
	return pg.Exec(ctx, m.own, `SELECT {schema}.signal($1)`, string(payload))
}

// Wake asks capture to check the catalogue and the backfill queue, and to send a heartbeat, without waiting for its
// next tick.
func (m Metadata) Wake(ctx context.Context) error { return m.Signal(ctx, Signal{Wake: true}) }

// RequestProgress has capture publish a progress record without waiting for a heartbeat. It comes after
// everything committed so far, and after the gaps for all DDL so far.
func (m Metadata) RequestProgress(ctx context.Context) error {
	return m.Signal(ctx, Signal{Progress: &schema.Progress{Awaited: true}})
}

// Beat is what Heartbeat reads from the shard.
type Beat struct {
	// XID is the heartbeat's own transaction.
	XID      uint32
	Snapshot Snapshot
	Paused   bool
	// Backfills is set if any backfill is unfinished.
	Backfills bool
}

// Heartbeat increments the shard's beat, and signals a progress record with that beat and the given time. In the same
// statement it does what AllowAcknowledging does.
func (s *Shard) Heartbeat(
	ctx context.Context, era uint64, at time.Time, awaited bool, acknowledge schema.LSN,
) (beat Beat, err error) {
	err = s.own.QueryRow(ctx, `
		WITH counted AS (
			UPDATE {schema}.state SET beat = beat + 1, acknowledged = greatest(acknowledged, $3)
			WHERE era = $4 RETURNING beat, paused)
		SELECT pg_current_xact_id()::xid, pg_current_snapshot()::text, paused,
		       EXISTS (SELECT FROM {schema}.backfills WHERE finished_at IS NULL),
		       {schema}.signal(json_build_object('progress',
		           json_build_object('beat', beat, 'time', $1::text, 'awaited', $2::boolean))::text)::text
		FROM counted`, at.UTC().Format(time.RFC3339Nano), awaited, uint64(acknowledge), era).
		Scan(&beat.XID, &beat.Snapshot, &beat.Paused, &beat.Backfills, nil)
	return beat, superseded(err)
}
