package indexes_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestInitOffersTheShardsUniqueIndexesAndCheckComparesWithThem(t *testing.T) {
	t.Parallel()
	r := newRig(t, `CREATE EXTENSION citext; CREATE TYPE stage AS ENUM ('new', 'it''s', 'gone');
		CREATE TABLE users (tenant int, id int, email varchar(80), "Handle" citext, phone text, doc jsonb, active bool,
			kind varchar(9), stage stage, score numeric, api_key text UNIQUE, deleted_at timestamptz,
			name text COLLATE "und-x-icu", PRIMARY KEY (tenant, id), UNIQUE (tenant, name));
		CREATE UNIQUE INDEX live ON users (lower(email)) WHERE deleted_at IS NULL;
		CREATE UNIQUE INDEX handles ON users ("Handle") WHERE active AND kind IN ('a', 'null') AND stage <> 'it''s';
		CREATE UNIQUE INDEX phones ON users (regexp_replace(phone, '\D', '', 'g'))
			WHERE score > -1.5 AND active IS NOT TRUE;
		CREATE UNIQUE INDEX payments ON users ((doc -> 'pay' ->> 'id'), trim(kind));
		CREATE UNIQUE INDEX either ON users (score) WHERE active OR deleted_at IS NULL`, "{}")
	path := filepath.Join(r.Dir, "offered.yaml")
	text := r.Must("init", "--name", r.Name, "--shard-key", "tenant", "--store", r.Stores["g1"].URL,
		"--brokers", strings.Join(r.Config().Kafka.Brokers, ","), r.Shards["s1"].URL, r.Shards["s2"].URL)
	withURLs := strings.NewReplacer("${S1_URL}", r.Shards["s1"].URL, "${S2_URL}", r.Shards["s2"].URL,
		"${G1_URL}", r.Stores["g1"].URL)
	require.NoError(t, os.WriteFile(path, []byte(withURLs.Replace(text)), 0o600))
	for _, line := range []string{
		`users_by_email: {table: users, columns: [email], normalize: [lower], unique: true, where: {deleted_at: null}}`,
		`columns: [Handle], unique: true, where: {active: "true", kind: [a, "null"], stage: {not: "it's"}}}`,
		`columns: [phone], normalize: [digits], unique: true, where: {active: ["false", null], score: {gt: "-1.5"}}}`,
		`columns: [{column: doc, path: [pay, id]}, kind], normalize: [trim], unique: true}`,
		"Index either of table users is unique only within each shard",
		"its column api_key is not published",
	} {
		require.Contains(t, text, line)
	}
	require.Equal(t, 4, strings.Count(text, "{table: users"), "%s", text)
	require.NotContains(t, r.Must("check", "-c", path), "index users_by")

	for index, warning := range map[string]string{
		`columns: [email], unique: true, normalize: [lower]`:        "live covers only the rows where",
		`columns: [email], unique: true, where: {deleted_at: null}`: `add ["lower"] to normalize`,
		`columns: [score], unique: true`:                            "which a global index cannot",
		`columns: [email], order_by: [name]`:                        "by code point",
	} {
		r.Set("gsi.indexes.ours", "{table: users, %s}", index)
		require.Contains(t, r.Must("check"), warning)
	}
}
