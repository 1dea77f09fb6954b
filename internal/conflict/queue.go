package conflict

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
)

// The kinds of entries in a shard's queue.
const (
	// Deleted and written entries list identities, and an emptied entry lists parts. Targets can be wrong until a
	// deleted or an emptied entry is handled. A written entry is not urgent: it is there to find collisions and
	// misplaced rows.
	deleted = "deleted"
	emptied = "emptied"
	written = "written"
	// A requested entry stands for a Request, and has no table.
	requested = "awaited"
)

// wholeTable is the Items of an entry that could concern any row of its table.
var wholeTable = textList{}

const (
	// An entry's weight is the bytes of its items plus entryWeight. Each time that the queue has gained trimEvery, the
	// entries of each kind are trimmed to maxWeight.
	entryWeight = 1 << 10
	maxWeight   = 32 << 20
	trimEvery   = 1 << 20
	retryPause  = 5 * time.Second
)

// entry is a row of the queue.
type entry struct {
	ID          int64
	Kind, Table string
	Items       textList
	// Unasked lists the peers that have yet to be asked about it.
	Unasked []string
}

// enqueue adds entries, and now and then trims the queue. The caller holds n.storing.
func (n *Notes) enqueue(ctx context.Context, entries []entry) error {
	var batch pgx.Batch
	insert := n.shard.Schema.SQL(`
		INSERT INTO {schema}.notes (kind, table_name, items, unasked) VALUES ($1, $2, $3, $4)`)
	for _, e := range entries {
		batch.Queue(insert, e.Kind, e.Table, e.Items, e.Unasked)
		n.untrimmed += len(e.Items) + entryWeight
	}
	if n.untrimmed >= trimEvery {
		n.untrimmed = 0
		batch.Queue(n.shard.Schema.SQL(trimSQL), entryWeight, maxWeight)
	}
	defer retry.Wake(n.stored)
	return n.shard.SendBatch(ctx, &batch).Close()
}

// trimSQL replaces the oldest entries with wholeTable entries, for the same tables and unasked peers. So a dead peer or
// a huge delete cannot make the queue grow without bound. The price is a backfill or a scan of the table later.
const trimSQL = `
	WITH weighed AS (
		SELECT id, sum(length(items) + $1) OVER (PARTITION BY kind ORDER BY id DESC) AS weight FROM {schema}.notes
		WHERE kind <> '` + requested + `'),
	trimmed AS (DELETE FROM {schema}.notes WHERE id IN (SELECT id FROM weighed WHERE weight > $2) RETURNING *)
	INSERT INTO {schema}.notes (kind, table_name, unasked)
	SELECT DISTINCT kind, table_name, unasked FROM trimmed`

// cutoff excludes the entries that are added, or come due again, after some moment. The zero value excludes none.
type cutoff struct {
	LastID *int64
	At     *time.Time
	// onlyUrgent also excludes the written entries, unless an emptied one needs them for cannotShareRows.
	onlyUrgent bool
}

// cutOffNow makes every entry due, and returns a cutoff that admits exactly the entries that are in the queue now.
func (n *Notes) cutOffNow(ctx context.Context) (cutoff, error) {
	return pg.One[cutoff](ctx, n.db, `
		WITH due AS (UPDATE {schema}.notes SET retry_at = now() WHERE retry_at > now())
		SELECT coalesce(max(id), 0), now() FROM {schema}.notes`)
}

// due reads about maxNoteBytes of the entries that are due for any of the peers. Written entries come last, since no
// target is wrong while they wait.
func (n *Notes) due(ctx context.Context, c cutoff, peers []string) ([]entry, error) {
	return pg.All[entry](ctx, n.db, `
		SELECT id, kind, table_name, items, unasked FROM (
			SELECT *, sum(length(items)) OVER (ORDER BY kind = $1, id) - length(items) AS before FROM {schema}.notes
			WHERE id <= coalesce($2, id) AND retry_at <= coalesce($3, now()) AND unasked && $4
			AND (NOT $6 OR kind <> $1 OR EXISTS (SELECT FROM {schema}.notes WHERE kind = $7))
			ORDER BY kind = $1, id LIMIT 1000) n
		WHERE before < $5`, written, c.LastID, c.At, peers, maxNoteBytes, c.onlyUrgent, emptied)
}

// fillingUp tells whether the deletes that the peers could be asked about have reached a quarter of the weight at
// which they would be trimmed.
func (n *Notes) fillingUp(ctx context.Context, peers []string) (bool, error) {
	return pg.Value[bool](ctx, n.db, `
		SELECT coalesce(sum(length(items) + $1), 0) > $2 FROM {schema}.notes
		WHERE kind = $3 AND unasked && $4 AND error = ''`, entryWeight, maxWeight/4, deleted, peers)
}

func (n *Notes) dequeue(ctx context.Context, ids []int64) error {
	return pg.Exec(ctx, n.db, `DELETE FROM {schema}.notes WHERE id = ANY ($1)`, ids)
}

// postpone keeps entries in the queue for only the peers that could not be asked, and makes them due after retryPause.
func (n *Notes) postpone(ctx context.Context, ids []int64, missed []string, cause error) error {
	return pg.Exec(ctx, n.db, `
		UPDATE {schema}.notes SET unasked = $2, error = $3, retry_at = now() + $4::interval WHERE id = ANY ($1)`,
		ids, missed, cause.Error(), retryPause)
}

// forgetRemovedPeers drops the entries that wait only for shards which have left the configuration.
func (n *Notes) forgetRemovedPeers(ctx context.Context) error {
	return pg.Exec(ctx, n.db, `DELETE FROM {schema}.notes WHERE kind <> $1 AND NOT unasked && $2`, requested, n.peers)
}
