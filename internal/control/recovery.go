package control

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema/placement"
)

// Current returns the placement and the settings that the control database has, or will have after RecoverySQL.
// The placement is nil before the first setup.
func (in *Inspection) Current() (*Placement, Applied) {
	applied := in.summary.applied
	if !in.Lost() && in.summary.damaged {
		return nil, Applied{}
	}
	if !in.Lost() {
		return in.recorded, applied
	}
	if in.appliedIsBehind() {
		applied = in.mirrored
	}
	latest, epoch := in.recorded, int64(0)
	for _, p := range []*Placement{in.recorded, in.witnessed} {
		if p != nil {
			epoch = max(epoch, p.Epoch)
		}
	}
	if in.placementIsBehind() ||
		in.witnessed != nil && in.witnessed.Epoch == epoch && sameMove(in.witnessed.Routing, in.recorded.Routing) {
		latest = in.witnessed
	}
	if latest == nil {
		return nil, applied
	}
	recovered := *latest
	recovered.Epoch = epoch + skippedEpochs + 1
	if !in.summary.isSuspect() && latest.Move == nil && latest.Epoch > in.summary.epoch {
		// Two control databases, as while control.url is being changed, would otherwise outbid each other for ever.
		recovered.Epoch = latest.Epoch
	}
	return &recovered, applied
}

// skippedEpochs are passed over by a recovery. The start of a move is recorded before the shards have it, so a router
// may have seen one epoch that nothing else remembers.
const skippedEpochs = 1

// RecoverySQL returns the statements that bring a control database that is Lost up to date, after those of PlanSchema.
// They are one transaction.
func (in *Inspection) RecoverySQL() string {
	db := in.db
	var sql []string
	current, applied := in.Current()
	if current != nil {
		if current.Epoch == in.summary.epoch+skippedEpochs+1 && !in.placementIsBehind() {
			// No move is missing from the history, and a gap in the epochs would say that one may be.
			skipped := current.Routing
			skipped.Epoch--
			sql = append(sql, db.RecordSQL(skipped, "skipped by a recovery"))
		}
		sql = append(sql, db.RecordSQL(current.Routing, "recovered from the shards"), db.distrustMovesSQL(current.Move))
	}
	if applied.Config != "" {
		sql = append(sql, db.SetSQL(AppliedConfig, applied.Config), db.SetSQL(FilePlacement, applied.FilePlacement),
			db.SetSQL(appliedSerial, strconv.FormatInt(applied.Serial, 10)))
	}
	return strings.Join(append(sql, db.markSQL()+" DO UPDATE SET value = excluded.value"), ";\n")
}

// distrustMovesSQL deletes the record of any move that has since been closed. It has the coordinator work out the open
// one's progress afresh, and fails its command, which may have been carried out or replaced. A move that has begun to
// end cannot have turned back, so its record still holds.
func (db *DB) distrustMovesSQL(open *placement.Move) string {
	if open == nil {
		return db.Schema.SQL(`DELETE FROM {schema}.moves WHERE closed_at IS NULL`)
	}
	return db.Schema.SQL(fmt.Sprintf(`DELETE FROM {schema}.moves WHERE closed_at IS NULL AND id <> %d;
INSERT INTO {schema}.moves AS m (id, progress) VALUES (%[1]d, '{"phase": "preparing", "recovered": true}')
ON CONFLICT (id) DO UPDATE SET progress = m.progress || excluded.progress || jsonb_build_object(
    'answered', m.serial, 'failure', 'the control database was restored meanwhile: give the command again')
WHERE NOT m.progress ?| '{ending,adopted}'`, open.ID))
}

// markSQL writes the marker. It ends in ON CONFLICT, for the caller to complete.
func (db *DB) markSQL() string {
	return db.Schema.SQL(`INSERT INTO {schema}.settings VALUES (`) + pg.Literal(marker) + ", " + ownTransactionSQL +
		") ON CONFLICT (name)"
}
