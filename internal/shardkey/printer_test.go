package shardkey

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
)

func TestMain(m *testing.M) { os.Exit(stacktest.Run(m)) }

const (
	lowerUUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
	upperUUID = "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"
	refused   = "(refused)"
)

// openShards gives an empty shard a, and a shard b with a table of each name.
func openShards(t testing.TB, tables ...string) (*config.Config, source.Shards) {
	cfg := &config.Config{Name: "shop", Shards: map[string]config.Shard{}, Tables: map[string]config.Table{}}
	for _, name := range []string{"a", "b"} {
		cfg.Shards[name] = config.Shard{URL: stacktest.Database(t, stacktest.Postgres(t)).URL}
	}
	for _, table := range tables {
		cfg.Tables[table] = config.Table{Schema: "public", Relation: table, ShardKey: "k"}
	}
	shards, err := source.OpenAll(cfg)
	require.NoError(t, err)
	t.Cleanup(shards.Close)
	return cfg, shards
}

func requirePrints(t *testing.T, p *Printer, takes placement.KeyType, spellings map[string]string) {
	t.Helper()
	for key, want := range spellings {
		printed, err := p.Print(t.Context(), []string{key}, takes)
		if want == refused {
			require.ErrorAs(t, err, new(blame.Usage), "%q gave %q", key, printed)
			continue
		}
		require.NoError(t, err, key)
		require.Equal(t, []string{want}, printed, key)
	}
}

func TestAKeyIsPrintedAsItsColumnWouldPrintIt(t *testing.T) {
	cfg, shards := openShards(t, "t")
	_, err := shards["b"].Exec(t.Context(), `CREATE TYPE public.plan AS ENUM ('free', 'paid');
		CREATE DOMAIN public.id AS int CHECK (VALUE > 0); CREATE DOMAIN public.code AS varchar(2)`)
	require.NoError(t, err)
	for declared, spellings := range map[string]map[string]string{
		"int":           {"07": "7", "+7\t": "7", "-0": "0", "2147483648": refused, "7.0": refused, "": refused},
		"bigint":        {"-002147483649": "-2147483649", "seven": refused, "\xff": refused, "7\x00": refused},
		"uuid":          {upperUUID: lowerUUID, "{" + lowerUUID + "}": lowerUUID, lowerUUID[1:]: refused},
		"text":          {"07": "07", upperUUID: upperUUID, "": "", `'); --`: `'); --`},
		"varchar(2)":    {"éé": "éé", "abc": refused},
		"char(3)":       {"a": "a  ", "abcd": refused},
		"numeric(5, 0)": {"7.0": "7", "1e2": "100", "7.4": refused, "123456": refused},
		"public.plan":   {"paid": "paid", "Paid": refused},
		"public.id":     {"07": "7", "0": refused},
		"public.code":   {"ab": "ab", "abc": refused},
	} {
		t.Run(declared, func(t *testing.T) {
			_, err := shards["b"].Exec(t.Context(),
				`DROP TABLE IF EXISTS public.t; CREATE TABLE public.t (k `+declared+` PRIMARY KEY)`)
			require.NoError(t, err)
			requirePrints(t, NewPrinter(cfg, shards), placement.Text, spellings)
		})
	}
}

func TestTablesOfSeveralTypesMustAgreeOnAKey(t *testing.T) {
	cfg, shards := openShards(t, "small", "large", "notes")
	cfg.Tables["users"] = config.Table{Relation: "users", Schemas: "tenant_*"}
	_, err := shards["b"].Exec(t.Context(),
		`CREATE TABLE public.small (k smallint PRIMARY KEY); CREATE TABLE public.large (k numeric PRIMARY KEY)`)
	require.NoError(t, err)
	printed, err := NewPrinter(cfg, shards).Print(t.Context(), []string{"070000", "tenant_a", "07"}, placement.Text)
	require.NoError(t, err)
	require.Equal(t, []string{"70000", "tenant_a", "7"}, printed)
	_, err = NewPrinter(cfg, shards).Print(t.Context(), []string{"1", "2", "x3", "4"}, placement.Text)
	require.ErrorContains(t, err, `"x3" is no value of large.k, which is numeric`)

	_, err = shards["b"].Exec(t.Context(), `CREATE TABLE public.notes (k text PRIMARY KEY)`)
	require.NoError(t, err)
	requirePrints(t, NewPrinter(cfg, shards), placement.Text, map[string]string{"7": "7", "x": "x", "07": refused})
}

func TestWithNoShardOnlyAKeyWhoseTextCannotDependOnTheTypeIsTaken(t *testing.T) {
	cfg, shards := openShards(t, "t")
	_, err := shards["b"].Exec(t.Context(), `CREATE TABLE public.t (k int PRIMARY KEY)`)
	require.NoError(t, err)
	informed := NewPrinter(cfg, shards)
	requirePrints(t, informed, placement.Text, map[string]string{"07": "7"})
	shards.Close()

	informed.known.Store(&keyTypes{types: informed.known.Load().types}) // they are due to be read again
	requirePrints(t, informed, placement.Text, map[string]string{"07": "7", "x": refused})
	p := NewPrinter(cfg, shards)
	requirePrints(t, p, placement.Text, map[string]string{"7": "7", lowerUUID: lowerUUID, "acme": "acme"})
	requirePrints(t, p, placement.Integer, map[string]string{"07": "7"})
	for _, key := range []string{"07", upperUUID} {
		_, err := p.Print(t.Context(), []string{key}, placement.Text)
		require.ErrorContains(t, err, "which is not known")
	}
}

func FuzzAKeyThatNeedsNoShardIsPrintedAsPostgresDoes(f *testing.F) {
	for _, key := range []string{
		"", "7", "-007", "+0", "\t7\n", "- 7", "32768", "-32768", "0x1F", "1_0", "٧", "ab ", upperUUID, "{" + upperUUID,
		"{a0eebc999c0b4ef8bb6d6bb9bd380a11}", "a0ee-bc99-9c0b-4ef8-bb6d-6bb9-bd38-0a11",
		lowerUUID + "-", " " + lowerUUID,
	} {
		f.Add(key)
	}
	_, shards := openShards(f)
	f.Fuzz(func(t *testing.T, key string) {
		if !isText(key) {
			return
		}
		for declared, column := range map[string]source.Column{
			"smallint": {Cast: "smallint"}, "bigint": {Cast: "bigint"}, "uuid": {Cast: "uuid"},
			"varchar(2)": {Cast: "character varying", Modifier: 6},
		} {
			column.Equals = "="
			keyType := &keyType{Column: &column, declared: declared}
			if printed, sure := keyType.parse(key); sure {
				want, err := keyType.printOn(t.Context(), shards["a"], []string{key})
				require.NoError(t, err)
				require.Equal(t, want[0], printed, "%q as %s", key, declared)
			}
		}
	})
}
