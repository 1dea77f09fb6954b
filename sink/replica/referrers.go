package replica

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// A reference table's home shard applies foreign keys only to its own rows, and a replica suspends them. So the replica
// carries out ON DELETE and ON UPDATE for this shard's rows itself, in the transaction that changes the copy. If a row
// would still refer to nothing, the transaction fails.
//
// A sweep has no action: it cannot tell a row that was deleted from one whose key has changed.

// referrer is a foreign key to a copy that a batch changes, from a table whose changes do not arrive by themselves.
type referrer struct {
	source.ForeignKey
	parent *source.Shape
	// owned is an SQL condition for the child's rows t that are not a move's copies. Those follow their owner.
	owned string
	fates []fate
	swept bool
}

// fate is what a batch does to one row that the copy may have.
type fate struct {
	// first has the identity under which the row is stored now. last is its final change, or nil if it is deleted.
	first, last *sink.Change
	// doubtful is set for a delete that may be the first half of a change of key, cut off by the end of the batch.
	doubtful bool
}

// followRows joins a table's changes into fates. A row that is deleted and inserted again counts as the same row.
func followRows(changes []*sink.Change, unfinished []sink.Transaction) (fates []fate) {
	byIdentity, deleted := map[string]int{}, -1
	for n, c := range changes {
		identity := string(c.Table.AppendIdentity(nil, c.Row()))
		i, known := byIdentity[identity]
		if deleted >= 0 && isSameMessage(changes[n-1], c) {
			delete(byIdentity, string(changes[n-1].Table.AppendIdentity(nil, changes[n-1].Row())))
			i = deleted
		} else if !known {
			i, fates = len(fates), append(fates, fate{first: c})
			if c.Op == schema.Create {
				fates[i].first = nil
			}
		}
		byIdentity[identity], fates[i].last, deleted = i, c, -1
		if c.After == nil {
			fates[i].last, deleted = nil, i
			fates[i].doubtful = n == len(changes)-1 && slices.Contains(unfinished,
				sink.Transaction{Partition: c.Partition, Source: c.Source, Commit: c.Position.Commit})
		}
	}
	return slices.DeleteFunc(fates, func(f fate) bool { return f.first == nil })
}

// isSameMessage is true of the delete and the insert that an update of a row's key becomes.
func isSameMessage(a, b *sink.Change) bool {
	return b.Op == schema.Create && a.Position.Era == b.Position.Era && a.Position.Commit == b.Position.Commit &&
		a.Position.Ordinal == b.Position.Ordinal
}

// findReferrers returns none for a move's replica, or for a batch that only inserts.
func (r *Replica) findReferrers(ctx context.Context, batch *sink.Batch) (found []referrer, err error) {
	if r.Kind != ReferenceKind {
		return nil, nil
	}
	for _, work := range batch.Work {
		taken := lists.Filter(work.Changes, func(c *sink.Change) bool { return r.Takes(c.Source, c.Key) })
		changed := referrer{fates: followRows(taken, batch.Unfinished), swept: r.sweptBelow(work) >= 0}
		if len(changed.fates) == 0 && !changed.swept {
			continue
		}
		if changed.parent, err = describe(ctx, r.config, r.shard, work.View.Table); err != nil {
			return nil, err
		}
		if changed.parent == nil {
			continue
		}
		more, err := r.referrersOf(ctx, changed)
		if err != nil {
			return nil, err
		}
		found = append(found, more...)
	}
	return found, nil
}

// referrersOf completes a referrer for each foreign key to its parent.
func (r *Replica) referrersOf(ctx context.Context, changed referrer) (found []referrer, err error) {
	keys, err := source.ReadForeignKeys(ctx, r.shard, changed.parent.OID)
	if len(keys) == 0 {
		return nil, err
	}
	catalogue, err := r.shard.Describe(ctx, r.config, source.Pick{})
	children := map[uint32]*source.Shape{}
	for _, shapes := range catalogue {
		children[shapes[0].OID] = shapes[0]
	}
	for _, key := range keys {
		changed.ForeignKey, changed.owned = key, "true"
		child := children[key.Child]
		if child != nil && slices.Contains(r.Tables, child.Name) {
			continue
		}
		if child != nil && child.Kind == schema.Sharded && child.Column(child.ShardKey) != nil {
			changed.owned = fmt.Sprintf("(t.%s IS NULL OR %s(format('%%s', t.%[1]s)))",
				pg.Ident(child.ShardKey), pg.Ident(r.shard.Schema.Name, "owns"))
		}
		found = append(found, changed)
	}
	return found, err
}

// skipSQL begins a transaction's writes. One with referrers passes the fence, but capture must see what it does to
// them. Capture ignores the copy itself in any case.
func (r *Replica) skipSQL(referrers []referrer) string {
	if len(referrers) == 0 {
		return r.shard.SkipSQL()
	}
	return "SELECT set_config(" + pg.Literal(r.shard.Schema.Name+".skip") + ", 'on', true)"
}

// asApplicationSQL has the rest of a transaction fire triggers and foreign keys, under the database's search path.
const asApplicationSQL = `
SELECT set_config($1, 'off', true), set_config('session_replication_role', 'origin', true),
       set_config('search_path', coalesce((
           SELECT substr(setting, length('search_path=') + 1) FROM pg_db_role_setting, unnest(setconfig) setting
           WHERE setrole = 0 AND setdatabase = (SELECT oid FROM pg_database WHERE datname = current_database())
             AND setting LIKE 'search_path=%'), '"$user", public'), true)`

// send runs a batch's statements, and then the actions of its referrers.
func (r *Replica) send(ctx context.Context, queue *pgx.Batch, referrers []referrer) error {
	if len(referrers) == 0 {
		return r.db.SendBatch(ctx, queue).Close()
	}
	return pgx.BeginFunc(ctx, r.db, func(tx pgx.Tx) (err error) {
		before := make([]referred, len(referrers))
		for i, k := range referrers {
			if before[i], err = k.read(ctx, tx, func(f fate) *sink.Change { return f.first }); err != nil {
				return err
			}
		}
		if err := tx.SendBatch(ctx, queue).Close(); err != nil {
			return err
		}
		if err := pg.Exec(ctx, tx, asApplicationSQL, r.shard.Schema.Name+".skip"); err != nil {
			return err
		}
		// One key's action may remove the rows that another restricts, so all act before any is checked.
		gone := make([][]string, len(referrers))
		for i, k := range referrers {
			if gone[i], err = k.act(ctx, tx, before[i]); err != nil {
				return r.explainAction(k, err)
			}
		}
		for i := 0; err == nil && i < len(referrers); i++ {
			err = r.requireNoOrphans(ctx, tx, referrers[i], gone[i])
		}
		return err
	})
}

// referred has values that a foreign key may refer to, each as the text of an array of its columns' texts.
type referred struct {
	// byFate is by index in referrer.fates. all is read only for a sweep.
	byFate map[int]string
	all    []string
}

// read returns the values of the rows that the copy has under the identities of the picked changes.
func (k referrer) read(ctx context.Context, tx pgx.Tx, pick func(fate) *sink.Change) (values referred, err error) {
	value := pg.TextsOf("t", k.Referenced) + "::text"
	values.byFate = map[int]string{}
	byShape := map[string][]int{}
	for i, f := range k.fates {
		if c := pick(f); c != nil {
			byShape[c.Table.Version()] = append(byShape[c.Table.Version()], i)
		}
	}
	for _, places := range byShape {
		changes := lists.Map(places, func(i int) *sink.Change { return pick(k.fates[i]) })
		identity := changes[0].Table.Identity()
		args := (&statements{encoding: k.parent.Encoding()}).arrays(changes, identity)
		rows, err := pg.All[struct {
			Place int
			Value string
		}](ctx, tx, fmt.Sprintf("SELECT u.c%d::int, %s FROM %s t, %s WHERE %s", len(identity), value, k.ParentSQL,
			unnestSQL(len(identity)+1), newInput(changes[0].Table, k.parent, identity).match()),
			append(args, lists.Map(places, strconv.Itoa))...)
		if err != nil {
			return values, err
		}
		for _, row := range rows {
			values.byFate[row.Place] = row.Value
		}
	}
	if k.swept {
		values.all, err = pg.Column[string](ctx, tx, "SELECT "+value+" FROM "+k.ParentSQL+" t")
	}
	return values, err
}

// act carries out the key's actions once the copy has changed. It returns the values that may no longer exist.
func (k referrer) act(ctx context.Context, tx pgx.Tx, before referred) (gone []string, err error) {
	after, err := k.read(ctx, tx, func(f fate) *sink.Change { return f.last })
	if err != nil {
		return nil, err
	}
	var deleted, changed, changedTo []string
	for i, old := range before.byFate {
		switch now, exists := after.byFate[i]; {
		case now == old:
			continue
		case exists:
			changed, changedTo = append(changed, old), append(changedTo, now)
		case k.fates[i].last == nil && !k.fates[i].doubtful:
			deleted = append(deleted, old)
		}
		gone = append(gone, old)
	}
	left := lists.Set(after.all)
	gone = append(gone, lists.Filter(before.all, func(value string) bool { return !left[value] })...)

	if sql := k.actionSQL(k.OnDelete, k.SetOnDelete, true); sql != "" && len(deleted) > 0 {
		err = pg.Exec(ctx, tx, sql, deleted, deleted)
	}
	if sql := k.actionSQL(k.OnUpdate, k.Columns, false); sql != "" && len(changed) > 0 && err == nil {
		err = pg.Exec(ctx, tx, sql, changed, changedTo)
	}
	return gone, err
}

// valuesSQL is a FROM item p with the parent's columns, from the values in $1. p."~new" has those in $2, as texts.
func (k referrer) valuesSQL() string {
	var columns []string
	for i, name := range k.Referenced {
		columns = append(columns,
			fmt.Sprintf("(before::text[])[%d]::%s AS %s", i+1, k.parent.Column(name).Cast, pg.Ident(name)))
	}
	return `(SELECT ` + commas(columns) + `, after::text[] AS "~new"
		FROM unnest($1::text[], $2::text[]) given(before, after)) p`
}

// actionSQL applies one of a foreign key's actions to the rows that refer to the values in $1. It may be empty.
func (k referrer) actionSQL(action string, columns []string, deleting bool) string {
	where := " WHERE " + k.MatchSQL("t", "p") + " AND " + k.owned
	if action == "c" && deleting {
		return "DELETE FROM " + k.ChildSQL + " t USING " + k.valuesSQL() + where
	}
	var assignments []string
	for i, column := range columns {
		value := map[string]string{
			"n": "NULL", "d": "DEFAULT",
			"c": fmt.Sprintf(`p."~new"[%d]::%s`, i+1, k.parent.Column(k.Referenced[i]).Cast),
		}[action]
		if value == "" {
			return ""
		}
		assignments = append(assignments, pg.Ident(column)+" = "+value)
	}
	return "UPDATE " + k.ChildSQL + " t SET " + commas(assignments) + " FROM " + k.valuesSQL() + where
}

func (r *Replica) requireNoOrphans(ctx context.Context, tx pgx.Tx, k referrer, gone []string) error {
	if len(gone) == 0 {
		return nil
	}
	// The rows are named by address, since this goes to the log.
	orphans, err := pg.Column[string](ctx, tx, fmt.Sprintf(`
		SELECT t.ctid::text FROM %s t JOIN %s ON %s WHERE %s AND NOT EXISTS (SELECT FROM %s q WHERE %s) LIMIT 5`,
		k.ChildSQL, k.valuesSQL(), k.MatchSQL("t", "p"), k.owned, k.ParentSQL, k.MatchSQL("t", "q")), gone, gone)
	if len(orphans) == 0 {
		return r.explainAction(k, err)
	}
	return precondition.ReferenceRowsReferred.Failed(fmt.Sprintf(
		"rows of %s on shard %s, such as those with ctid %s, refer by %s to a row that %s no longer has",
		strings.TrimPrefix(k.ChildSQL, "ONLY "), r.shard.Name, commas(orphans), k.Name, k.parent.Name),
		"delete or change them, and the copy follows")
}

// explainAction keeps only the server's message, since its detail quotes the row.
func (r *Replica) explainAction(k referrer, err error) error {
	answer, refused := errors.AsType[*pgconn.PgError](pg.WithoutValues(err))
	if !refused {
		return err
	}
	return precondition.ReferenceRowsReferred.Failed(fmt.Sprintf(
		"shard %s cannot apply %s of %s to a change of %s, with %q",
		r.shard.Name, k.Name, strings.TrimPrefix(k.ChildSQL, "ONLY "), k.parent.Name, answer.Message),
		"remove the cause, or delete or change the rows that refer to the changed ones")
}
