package fence_test

import (
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/fence"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
)

func TestMain(m *testing.M) { os.Exit(stacktest.Run(m)) }

func setUp(t *testing.T, options ...stacktest.DatabaseOption) (*source.Shard, stacktest.DB) {
	db := stacktest.Database(t, stacktest.Postgres(t), options...)
	shard, err := source.Open(&config.Config{Name: "shop", Shards: map[string]config.Shard{"a": {URL: db.URL}}}, "a")
	require.NoError(t, err)
	t.Cleanup(shard.Close)
	pending, err := shard.Schema.Pending(t.Context(), shard)
	require.NoError(t, err)
	_, err = shard.Exec(t.Context(), pending)
	require.NoError(t, err)
	return shard, db
}

func install(t *testing.T, shard *source.Shard, routing placement.Routing) {
	require.NoError(t, pgx.BeginTxFunc(t.Context(), shard, pgx.TxOptions{}, func(tx pgx.Tx) error {
		return fence.Install(t.Context(), shard, tx, routing)
	}))
}

func TestTheShardPlacesKeysAsRoutersDo(t *testing.T) {
	const hostile, middle = `\'); SELECT 1/0; -- $$ {shard} "é"`, "80000000-0000-0000-0000-000000000000"
	shard, db := setUp(t)
	shards := []string{"b", "a", "c"}
	keys := []string{
		"", hostile, "007", "-0", "1\n", "é", "Z", middle, "7fffffff-0000-0000-0000-000000000000",
		"123456789012345678901234567890",
	}
	for n := -1000; n < 1000; n++ {
		keys = append(keys, strconv.Itoa(n), strconv.Itoa(1<<16+n))
	}
	integer := regexp.MustCompile(`^(0|-?[1-9][0-9]*)$`)
	// These hash to the very points of the rings.
	for i := range 50 {
		keys = append(keys, "a:"+strconv.Itoa(i), "b#"+strconv.Itoa(i), "a#"+strconv.Itoa(i))
	}
	spans := func(from ...string) []placement.Span {
		return []placement.Span{{Shard: "b"}, {From: from[0], Shard: "a"}, {From: from[1], Shard: "c"}}
	}
	specs := []placement.Spec{
		{Ring: &placement.RingSpec{}},
		{Ring: &placement.RingSpec{VNodes: 1}, Directory: map[string]string{hostile: "a", "7": "b"}},
		{Ring: &placement.RingSpec{Bits: 32, Weights: map[string]int{"a": 2}}},
		{Modulo: &placement.Modulo{Shards: shards}},
		{Ranges: &placement.Ranges{Type: placement.Integer, Spans: spans("-5", "100")}},
		{Ranges: &placement.Ranges{Type: placement.Text, Spans: spans("5", hostile)}},
		{Ranges: &placement.Ranges{Type: placement.UUID, Spans: spans(middle, "f"+middle[1:])}},
		{Ranges: &placement.Ranges{Type: placement.Integer, Spans: []placement.Span{{Shard: "b"}}}},
		{Directory: map[string]string{"7": "b"}},
	}
	for i, spec := range specs {
		routing := placement.Routing{
			Shards: shards, Spec: &spec,
			Move: &placement.Move{Shards: shards, Spec: specs[(i+1)%len(specs)], Buckets: 3},
		}
		install(t, shard, routing)
		routes, err := routing.Compile()
		require.NoError(t, err)
		next, err := placement.New(routing.Move.Spec, shards)
		require.NoError(t, err)
		_, err = shard.Exec(t.Context(), shard.Schema.SQL(`DELETE FROM {schema}.units;
			INSERT INTO {schema}.units SELECT s, d, b, b = 1, 1, true
			FROM unnest('{a,b,c}'::text[]) s, unnest('{a,b,c}'::text[]) d, generate_series(0, 2) b`))
		require.NoError(t, err)
		// The functions are compiled in the application's session, under its settings.
		conn := stacktest.Connect(t, db.URL+"&standard_conforming_strings=off")
		found, err := pg.All[struct {
			Key          string
			Moving, Owns bool
		}](t.Context(), conn,
			shard.Schema.SQL(`SELECT k, {schema}.moving(k), {schema}.owns(k) FROM unnest($1::text[]) k`), keys)
		require.NoError(t, err)
		require.Len(t, found, len(keys))
		for _, f := range found {
			unit, moving := routes.Unit(f.Key)
			moving = moving && (unit.From == "a" || unit.To == "a")
			owner, placed := routes.WriteOwner(f.Key)
			require.Equal(t, moving, f.Moving, "spec %d, key %q", i, f.Key)
			require.Equal(t, moving && unit.Bucket == 1 || !moving && (!placed || owner == "a"), f.Owns,
				"spec %d, key %q", i, f.Key)
		}
		// A trigger may decide by itself only for a key that stays here.
		_, err = conn.Exec(t.Context(), `CREATE OR REPLACE FUNCTION shardstream__app_shop.check_row(key text)
			RETURNS boolean LANGUAGE sql AS 'SELECT false'`)
		require.NoError(t, err)
		integers := lists.Filter(keys, func(key string) bool { return len(key) < 9 && integer.MatchString(key) })
		calls := map[string][]string{"refuses(k, k)": keys, "refuses_integer(k::int, k::int)": integers}
		for call, keys := range calls {
			passed, err := pg.Column[string](t.Context(), conn,
				shard.Schema.SQL(`SELECT k FROM unnest($1::text[]) k WHERE NOT {schema}.`+call), keys)
			require.NoError(t, err)
			require.ElementsMatch(t, lists.Filter(keys, func(key string) bool {
				from, _ := routes.WriteOwner(key)
				to, _ := next.Owner(key)
				return from == "a" && to == "a"
			}), passed, "spec %d, %s", i, call)
		}
	}
}

func TestAKeyThatUnicodeLacksIsPlacedByItsPublishedText(t *testing.T) {
	for encoding, unmapped := range map[pg.Encoding]string{"WIN1252": "\U000F0081", "EUC_JP": "\U000F00F5\U000F00A1"} {
		shard, _ := setUp(t, stacktest.Encoding(string(encoding)))
		var keys []string
		for n := range 100 {
			keys = append(keys, "§"+unmapped+strconv.Itoa(n), "§"+strconv.Itoa(n))
		}
		spans := []placement.Span{{Shard: "a"}, {From: "§5", Shard: "b"}}
		for _, spec := range []placement.Spec{
			{Ring: &placement.RingSpec{}}, {Ranges: &placement.Ranges{Type: placement.Text, Spans: spans}},
		} {
			routing := placement.Routing{Shards: []string{"a", "b"}, Spec: &spec}
			install(t, shard, routing)
			routes, err := routing.Compile()
			require.NoError(t, err)
			for _, key := range keys {
				owns, err := pg.Value[bool](t.Context(), shard.Schema.On(shard),
					`SELECT {schema}.owns(`+encoding.UnescapeSQL("$1::text")+`)`, encoding.Escape(key))
				require.NoError(t, err)
				owner, _ := routes.WriteOwner(key)
				require.Equal(t, owner == "a", owns, "%s: %q", encoding, key)
			}
		}
	}
}

func TestABackfillsSnapshotFromBeforeAMoveStillFindsTheKeysOwned(t *testing.T) {
	shard, db := setUp(t)
	on := func(name string) placement.Spec { return placement.Spec{Directory: map[string]string{"7": name}} }
	_, err := shard.Exec(t.Context(),
		shard.Schema.SQL(`INSERT INTO {schema}.units VALUES ('a', 'b', 0, false, 3, true)`))
	require.NoError(t, err)
	scan := stacktest.Connect(t, db.URL)
	_, err = scan.Exec(t.Context(), `BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1`)
	require.NoError(t, err)

	shards := []string{"a", "b"}
	install(t, shard, placement.Routing{
		Shards: shards, Spec: new(on("a")), Move: &placement.Move{ID: 5, Shards: shards, Spec: on("b"), Buckets: 1},
	})
	// Reading a table first makes the session notice the new functions.
	found, err := pg.Column[bool](t.Context(), scan,
		shard.Schema.SQL(`SELECT {schema}.moving('7') AND {schema}.owns('7') FROM {schema}.ownership`))
	require.NoError(t, err)
	require.Equal(t, []bool{true}, found)
}

func TestAScanAsksTheFenceOnceForEachKey(t *testing.T) {
	shard, db := setUp(t)
	shards := []string{"a", "b"}
	placed := func(seven, eight string) placement.Spec {
		return placement.Spec{Directory: map[string]string{"7": seven, "8": eight, "9": "b"}}
	}
	install(t, shard, placement.Routing{
		Shards: shards, Spec: new(placed("a", "b")),
		Move: &placement.Move{Shards: shards, Spec: placed("b", "a"), Buckets: 1},
	})
	// The names are those that the statement uses for itself.
	_, err := shard.Exec(t.Context(), `CREATE TABLE public.listed (key int, keys int, PRIMARY KEY (key, keys));
		INSERT INTO public.listed SELECT 6 + n % 4, n FROM generate_series(1, 400) n`)
	require.NoError(t, err)
	tables := map[string]config.Table{"listed": {Schema: "public", Relation: "listed", ShardKey: "key"}}
	shapes, err := shard.Describe(t.Context(), &config.Config{Tables: tables}, source.Pick{})
	require.NoError(t, err)
	for holding, want := range map[source.Holding][]int{
		source.Owned: {6, 7}, source.OwnedMoving: {7}, source.Copied: {8},
	} {
		conn := stacktest.Connect(t, db.SuperuserURL)
		_, err = conn.Exec(t.Context(), `SET track_functions = 'pl'; BEGIN`)
		require.NoError(t, err)
		keys, err := pg.Column[int](t.Context(), conn, shard.RangeSQL("SELECT key",
			shapes["listed"][0], &shapes["listed"][0].Leaves[0], holding, false), "(0,0)", "(100,0)")
		require.NoError(t, err)
		require.Len(t, keys, 100*len(want))
		require.Equal(t, want, slices.Compact(slices.Sorted(slices.Values(keys))))
		calls, err := pg.Column[int](t.Context(), conn, `SELECT max(calls) FROM pg_stat_xact_user_functions`)
		require.NoError(t, err)
		require.Equal(t, []int{4}, calls)
	}
}

func TestAnotherRoleIsFencedWithoutAnyGrantAndCannotExemptItself(t *testing.T) {
	shard, db := setUp(t)
	server, tables := stacktest.Postgres(t),
		map[string]config.Table{"t": {Schema: "public", Relation: "t", ShardKey: "k"}}
	other := stacktest.Database(t, server)
	_, err := shard.Exec(t.Context(), `CREATE TABLE public.t (k int PRIMARY KEY); GRANT ALL ON public.t TO PUBLIC`)
	require.NoError(t, err)
	install(t, shard, placement.Routing{
		Epoch: 9, Shards: []string{"a", "b"},
		Spec: &placement.Spec{Modulo: &placement.Modulo{Shards: []string{"a", "b"}}},
	})
	shapes, err := shard.Describe(t.Context(), &config.Config{Tables: tables}, source.Pick{})
	require.NoError(t, err)
	triggers, err := fence.MissingTriggersSQL(t.Context(), shard, shapes["t"])
	require.NoError(t, err)
	_, err = shard.Exec(t.Context(), triggers[0]+"; ALTER TABLE public.t RENAME k TO renamed")
	require.NoError(t, err)

	application := stacktest.Connect(t, server.URLFor(other.Role, other.Password, db.Name))
	_, err = application.Exec(t.Context(), `INSERT INTO t VALUES (2); TRUNCATE t`)
	require.NoError(t, err)
	_, err = application.Exec(t.Context(), `SET shardstream_shop.skip = on; INSERT INTO t VALUES (1)`)
	refusal, _ := placement.AsNotOwner(err)
	require.Equal(t, placement.NotOwner{Owner: "b", Epoch: 9}, refusal, "%v", err)
	_, err = shard.Exec(t.Context(), shard.SkipSQL()+`; INSERT INTO public.t VALUES (1)`)
	require.NoError(t, err)
}
