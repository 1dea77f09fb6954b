package fence_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/fence"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
)

var twoShards = []string{"a", "b"}

// allOnA is a placement with one key on shard b.
func allOnA(except string) *placement.Spec {
	return &placement.Spec{Ring: &placement.RingSpec{Shards: []string{"a"}}, Directory: map[string]string{except: "b"}}
}

// connectAsApplication has a role with no grant on anything of the pipeline's.
func connectAsApplication(t *testing.T, db stacktest.DB) *pgx.Conn {
	server := stacktest.Postgres(t)
	other := stacktest.Database(t, server)
	return stacktest.Connect(t, server.URLFor(other.Role, other.Password, db.Name))
}

// raise fences table t, which is sharded by k, for a pipeline that has moved keys.
func raise(t *testing.T, shard *source.Shard, routing placement.Routing) {
	cfg := &config.Config{Tables: map[string]config.Table{"t": {Schema: "public", Relation: "t", ShardKey: "k"}}}
	p, err := control.Compile(routing)
	require.NoError(t, err)
	plan, err := fence.NewPlan(t.Context(), cfg, shard, fence.Goal{Placement: p, Moved: true})
	require.NoError(t, err)
	for _, sql := range append([]string{plan.Functions}, plan.TablesSQL()...) {
		require.NoError(t, pg.Exec(t.Context(), shard, sql))
	}
}

func requireRefused(t *testing.T, err error, detail, what string) {
	t.Helper()
	answer, _ := errors.AsType[*pgconn.PgError](err)
	require.NotNil(t, answer, "%s: %v", what, err)
	require.Equal(t, []string{placement.NotOwnerState, detail}, []string{answer.Code, answer.Detail},
		"%s: %v", what, err)
}

func TestAKeyIsJudgedByItsValue(t *testing.T) {
	const id, onB = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", `{"owner":"b","epoch":8}`
	shard, db := setUp(t)
	app := connectAsApplication(t, db)
	require.NoError(t, pg.Exec(t.Context(), shard, `CREATE DOMAIN public.tenant AS int2;
		CREATE TYPE public.plan AS ENUM ('free', 'paid')`))
	for _, c := range []struct {
		column, printed string
		// The first two of moved are sent as parameters of no type too. stays is another key, and invalid is none.
		moved          []string
		stays, invalid string
	}{
		{"int", "7", []string{"'07'", "' +7 '", "7", "7::int2", "7::int8", "7.0", "'7'::varchar"}, "70", "'7.5'"},
		{
			"int8", "-9007199254740993", []string{"'-09007199254740993'", "'-9007199254740993'"},
			"-9007199254740992", "''",
		},
		{"public.tenant", "7", []string{"'007'", "'7'", "7::public.tenant"}, "8", "'seven'"},
		{"numeric", "7", []string{"'7.00'", "'07'", "7", "7.0"}, "7.5", "'x'"},
		{"numeric(6,2)", "7.50", []string{"'7.5'", "'07.500'", "7.5"}, "7", "'x'"},
		{
			"uuid", id,
			[]string{
				"'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'", "'{a0eebc999c0b4ef8bb6d6bb9bd380a11}'", "'" + id + "'::uuid",
			},
			"'00000000-0000-0000-0000-000000000000'", "7",
		},
		{"char(4)", "ab  ", []string{"'ab'", "'ab '", "'ab'::char(4)"}, "'abc'", ""},
		{"text", "7", []string{"'7'", "'7'", "7"}, "'07'", ""},
		{"public.plan", "paid", []string{"'paid'", "'paid'", "'paid'::public.plan"}, "'free'", ""},
	} {
		require.NoError(t, pg.Exec(t.Context(), shard, shard.Schema.SQL(`UPDATE {schema}.ownership SET routing = NULL;
			DROP TABLE IF EXISTS public.t; CREATE TABLE public.t (id int PRIMARY KEY, k `+c.column+`);
			GRANT ALL ON public.t TO PUBLIC`)))
		raise(t, shard, placement.Routing{Epoch: 8, Shards: twoShards, Spec: allOnA(c.printed)})
		call := func(function, key string) (bool, error) {
			return pg.Value[bool](t.Context(), app, fmt.Sprintf("SELECT shardstream__app_shop.%s(%s)", function, key))
		}
		for i, key := range c.moved {
			what := c.column + " " + key
			_, err := call("require_owner", key)
			requireRefused(t, err, onB, what)
			owns, err := call("owns", key)
			require.NoError(t, err)
			require.False(t, owns, what)
			if i < 2 {
				_, err = app.PgConn().ExecParams(t.Context(), "SELECT shardstream__app_shop.require_owner($1)",
					[][]byte{[]byte(key[1 : len(key)-1])}, nil, nil, nil).Close()
				requireRefused(t, err, onB, what)
			}
		}
		for _, function := range []string{"require_owner", "owns"} {
			owns, err := call(function, c.stays)
			require.NoError(t, err, c.column)
			require.True(t, owns, c.column)
			if c.invalid != "" {
				_, err = call(function, c.invalid)
				require.True(t, pg.IsDataException(err), "%s: %v", c.column, err)
			}
		}
		for _, null := range []string{"NULL", "NULL::" + c.column} {
			_, err := call("require_owner", null)
			require.ErrorContains(t, err, "require_owner was given NULL")
			owns, err := call("owns", null)
			require.NoError(t, err)
			require.True(t, owns, "a row with no key belongs to the shard that it is on")
		}

		moved := pg.Literal(c.printed)
		require.NoError(t, pg.Exec(t.Context(), shard, shard.SkipSQL()+"; INSERT INTO public.t VALUES (3, "+moved+")"))
		require.NoError(t, pg.Exec(t.Context(), app, "INSERT INTO t VALUES (1, "+c.stays+"), (2, NULL)"))
		for _, write := range []string{
			"INSERT INTO t VALUES (4, " + moved + ")", "UPDATE t SET id = id", "DELETE FROM t",
			"UPDATE t SET k = " + moved + " WHERE id = 1", "UPDATE t SET k = " + moved + " WHERE id = 2",
			"UPDATE t SET k = NULL WHERE id = 3", "UPDATE t SET k = " + c.stays + " WHERE id = 3",
		} {
			requireRefused(t, pg.Exec(t.Context(), app, write), onB, c.column+": "+write)
		}
		deleted, err := app.Exec(t.Context(), `UPDATE t SET id = id WHERE id < 3;
			DELETE FROM t WHERE shardstream__app_shop.owns(k)`)
		require.NoError(t, err)
		require.EqualValues(t, 2, deleted.RowsAffected())
	}
}

func TestATransactionThatOnlyReadsCanCheckTheOwner(t *testing.T) {
	shard, db := setUp(t)
	app := connectAsApplication(t, db)
	// Key 7 is leaving this shard, and 8 is arriving.
	routing := placement.Routing{
		Epoch: 2, Shards: twoShards, Spec: allOnA("8"),
		Move: &placement.Move{ID: 2, Shards: twoShards, Spec: *allOnA("7"), Buckets: 1},
	}
	install(t, shard, routing)
	own := shard.Schema.On(shard)
	require.NoError(t, pg.Exec(t.Context(), own,
		`INSERT INTO {schema}.units VALUES ('a', 'b', 0, true, 2, true), ('b', 'a', 0, false, 2, true)`))
	check := func(mode string, key int) error {
		defer func() { require.NoError(t, pg.Exec(t.Context(), app, "ROLLBACK")) }()
		sql := fmt.Sprintf("BEGIN %s; SELECT shardstream__app_shop.require_owner(%d)", mode, key)
		return pg.Exec(t.Context(), app, sql)
	}
	readOnly := []string{
		"READ ONLY", "ISOLATION LEVEL REPEATABLE READ READ ONLY", "ISOLATION LEVEL SERIALIZABLE READ ONLY",
	}
	for _, mode := range readOnly {
		require.NoError(t, check(mode, 7))
		requireRefused(t, check(mode, 8), `{"owner":"b","epoch":2}`, mode)
	}

	routing.Epoch, routing.Move.Reads = 3, []placement.Unit{{From: "b", To: "a"}}
	require.NoError(t, shard.SetRouting(t.Context(), routing))
	require.NoError(t, pg.Exec(t.Context(), own,
		`UPDATE {schema}.units SET owned = false, epoch = 4 WHERE source = 'a'`))
	for _, mode := range readOnly {
		requireRefused(t, check(mode, 7), `{"owner":"b","epoch":4}`, mode)
		require.NoError(t, check(mode, 8), "reads have been switched")
	}
	requireRefused(t, check("READ WRITE", 8), `{"owner":"b","epoch":2}`, "writes have not")
}
