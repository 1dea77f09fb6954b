package newshard

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
)

// checkEmptyOrReady fails unless the new shard's database is empty, or is as Init leaves it. Extensions and schemas do
// not count, since a superuser may have had to create them first.
func (n *initializer) checkEmptyOrReady(ctx context.Context, tables []table) (ready bool, err error) {
	objects, err := pg.Column[string](ctx, n.sessions[n.New], `
		SELECT name FROM (
			SELECT tableoid, oid, relnamespace, oid::regclass::text FROM pg_class WHERE relkind NOT IN ('i', 'I')
			UNION ALL SELECT tableoid, oid, pronamespace, oid::regproc::text FROM pg_proc
			UNION ALL SELECT tableoid, oid, typnamespace, oid::regtype::text FROM pg_type WHERE typtype IN ('d', 'e')
		) o(tableoid, oid, namespace, name) JOIN pg_namespace n ON n.oid = namespace
		WHERE `+copiedSQL+` ORDER BY 1`, nil)
	if err != nil || len(objects) == 0 {
		return false, blame.On("shard "+n.New, err)
	}
	why, err := n.whyNotReady(ctx, tables)
	if err != nil || why == "" {
		return err == nil, err
	}
	return false, fmt.Errorf("the database of shard %s is not empty (it has %s), and %s: "+
		"check its URL, and give it a newly created database", n.New, lists.Abridged(objects), why)
}

// whyNotReady names the first way in which the new shard differs from what Init would make of it, or is empty.
func (n *initializer) whyNotReady(ctx context.Context, tables []table) (string, error) {
	present, err := n.readTables(ctx, n.New)
	if err != nil {
		return "", err
	}
	if !slices.EqualFunc(present, tables, func(a, b table) bool {
		return a.name() == b.name() && slices.Equal(a.Columns, b.Columns)
	}) {
		return "its tables are not those of " + n.From, nil
	}
	integrity, err := n.Shards[n.New].Inspect(ctx)
	if err != nil {
		return "", blame.On("shard "+n.New, err)
	}
	if integrity.Fatal != nil {
		return "it has a copy of the pipeline's own schema, as `pg_dump` of a live shard leaves it", nil
	}
	for _, t := range tables {
		has, err := n.hasRows(ctx, n.New, t)
		wants := false
		if from := n.origin(t); from != "" && err == nil {
			wants, err = n.hasRows(ctx, from, t)
		}
		switch {
		case err != nil:
			return "", err
		case has && !wants:
			return "table " + t.name() + " has rows", nil
		case wants && !has:
			return "table " + t.name() + " lacks its rows", nil
		}
	}
	return n.whySequencesNotReady(ctx)
}

func (n *initializer) whySequencesNotReady(ctx context.Context) (string, error) {
	all, err := n.readSequences(ctx, n.Config.ShardNames())
	for _, name := range lists.Keys(all) {
		own, exists := all[name][n.New]
		for shard, other := range all[name] {
			if exists && shard != n.New && !own.Cycles && other.reaches(own.Min, own.Max) {
				return "sequence " + name + " has no range of its own", nil
			}
		}
	}
	return "", err
}
