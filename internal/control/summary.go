package control

import (
	"context"
	"fmt"

	"github.com/shardstream/shardstream/internal/pg"
)

const (
	// appliedSerial counts the configurations that setup has applied, so that the later of two can be told.
	appliedSerial = "config serial"
	// marker is a setting whose value is the transaction that wrote it. A restore from a dump writes it in another.
	marker = "marker"

	ownTransactionSQL = `pg_current_xact_id()::xid::text`
	// IsCopySQL is a condition that holds from a restore of a dump until the recovery. It has {schema} in it.
	IsCopySQL = `EXISTS (SELECT FROM {schema}.settings WHERE name = '` + marker + `' AND value <> xmin::text)`
)

// Applied is what setup last applied.
type Applied struct {
	Serial int64 `json:"-"`
	// Config and FilePlacement are the settings AppliedConfig and FilePlacement.
	Config        string `json:"config"`
	FilePlacement string `json:"placement"`
}

// summary is the state of the control database, in few enough bytes to be polled.
type summary struct {
	// epoch is the latest that is recorded, or 0.
	epoch   int64
	applied Applied
	// sealing is set while the open move is installing its final placement on the shards.
	sealing bool
	// marked is set if the marker is there, and copied if it has been restored from a dump.
	marked, copied bool
	// damaged is set if a table is missing, or the row that gives the format. That is also so before the first setup.
	damaged bool
}

// readSummary leaves out Applied.FilePlacement, which can be large.
func (db *DB) readSummary(ctx context.Context) (s summary, err error) {
	err = db.Schema.On(db.Pool).QueryRow(ctx, `
		SELECT (SELECT coalesce(max(epoch), 0) FROM {schema}.placements),
		       coalesce((SELECT value::bigint FROM {schema}.settings WHERE name = $1), 0),
		       coalesce((SELECT value FROM {schema}.settings WHERE name = $2), ''),
		       EXISTS (SELECT FROM {schema}.moves WHERE closed_at IS NULL AND progress ->> 'phase' = 'sealing'),
		       EXISTS (SELECT FROM {schema}.settings WHERE name = $3), `+IsCopySQL+`,
		       NOT EXISTS (SELECT FROM {schema}.format)`, appliedSerial, AppliedConfig, marker).
		Scan(&s.epoch, &s.applied.Serial, &s.applied.Config, &s.sealing, &s.marked, &s.copied, &s.damaged)
	if pg.Missing(err) {
		return summary{damaged: true}, nil
	}
	if err != nil {
		return summary{}, fmt.Errorf("control database: %w", err)
	}
	return s, nil
}

// isSuspect tells whether the database itself shows that it may have lost something.
func (s summary) isSuspect() bool { return s.copied || s.damaged || s.epoch == 0 }
