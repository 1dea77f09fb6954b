package newshard

import (
	"context"
	"maps"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
)

// databaseSettingsSQL selects what CREATE DATABASE and ALTER DATABASE decide, and a dump does not carry.
const databaseSettingsSQL = `
SELECT jsonb_build_object('encoding', encoding, 'collation', concat_ws(' ', datcollate, datctype,
		to_jsonb(d) ->> 'daticulocale', to_jsonb(d) ->> 'datlocale')) || coalesce((
	SELECT jsonb_object_agg(split_part(setting, '=', 1), setting)
	FROM pg_db_role_setting, unnest(setconfig) setting WHERE setdatabase = d.oid AND setrole = 0), '{}')
FROM pg_database d WHERE datname = current_database()`

// noteUncopied tells the user what the old shard has and the new one lacks.
func (n *initializer) noteUncopied(ctx context.Context, tables []table) error {
	old := n.sessions[n.From]
	if local := lists.Filter(tables, func(t table) bool { return n.origin(t) == "" && !n.isSharded(t) }); local != nil {
		n.note("These have no shard key, start empty, and get no rows in a move: %s. For a child table, run "+
			"`shardstream reshard prepare`. For one that all shards share, write {reference: %s, replicate: true}.",
			tableNames(local), n.From)
	}
	if len(n.tenants) > 0 {
		n.note("Tenants' schemas were not copied: %s.", lists.Abridged(n.tenants))
	}
	replication, err := pg.Column[string](ctx, old, `
		SELECT 'publication ' || pubname FROM pg_publication WHERE NOT starts_with(pubname, 'shardstream_')
		UNION ALL SELECT 'subscription ' || subname FROM pg_subscription
		JOIN pg_database d ON d.oid = subdbid AND datname = current_database() ORDER BY 1`)
	if err != nil {
		return blame.On("shard "+n.From, err)
	}
	if len(replication) > 0 {
		n.note("Replication was not copied: %s.", lists.Abridged(replication))
	}
	ours, err := pg.Value[map[string]any](ctx, old, databaseSettingsSQL)
	if err != nil {
		return blame.On("shard "+n.From, err)
	}
	theirs, err := pg.Value[map[string]any](ctx, n.sessions[n.New], databaseSettingsSQL)
	maps.DeleteFunc(ours, func(name string, value any) bool { return theirs[name] == value })
	if len(ours) > 0 {
		n.note("The database of %s differs from that of %s in: %s. CREATE DATABASE and ALTER DATABASE set these.",
			n.New, n.From, lists.Abridged(lists.Keys(ours)))
	}
	return blame.On("shard "+n.New, err)
}
