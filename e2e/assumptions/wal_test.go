package assumptions_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

// largeValues gives each row of a table a secret of 50 kB that does not compress.
const largeValues = `ALTER TABLE %s ADD password text; UPDATE %[1]s SET password =
	(SELECT string_agg(encode(sha512(int8send(id * 1000 + i)), 'hex'), '') FROM generate_series(1, 390) i);`

// walOfCounting returns the WAL that updates of a counter write, apart from page images. It is the statement's own
// count, so other databases on the server do not matter.
func (p *neighbour) walOfCounting(table string) (bytes int) {
	type explained []struct {
		Plan struct {
			Bytes  int `json:"WAL Bytes"`
			Images int `json:"WAL FPI"`
		}
	}
	for counted := 0; counted < 20; {
		plan := rig.Value[explained](p.shard,
			`EXPLAIN (ANALYZE, WAL, FORMAT JSON) UPDATE `+table+` SET n = n + 1 WHERE id = 1`)[0].Plan
		if plan.Images == 0 {
			bytes, counted = bytes+plan.Bytes, counted+1
		}
	}
	return bytes
}

func TestInitAndCheckSpareTheShardsWALAndBackups(t *testing.T) {
	t.Parallel()
	p := newNeighbour(t, nil, []string{"documents", "unindexed", "shared", "plain"},
		fmt.Sprintf(largeValues, "documents")+fmt.Sprintf(largeValues, "unindexed")+`
		ALTER TABLE unindexed DROP CONSTRAINT unindexed_pkey, ADD PRIMARY KEY (id);
		CREATE PUBLICATION other FOR TABLE shared`)
	alone := p.walOfCounting("documents")

	check := p.Must("check")
	require.Contains(t, check, "table documents: REPLICA IDENTITY FULL adds about 50 kB of WAL to each update")
	require.Regexp(t, `table plain: REPLICA IDENTITY FULL adds about \d\d B of WAL`, check)
	require.Regexp(t, `warning .* table documents: it has large values.*: give it replica_identity: key`, check)
	const index = `CREATE UNIQUE INDEX CONCURRENTLY ON "public"."unindexed" ("tenant", "id")`
	require.Contains(t, check, index)

	store := p.Stores["g1"].URL
	file := p.Must("init", "--name", p.Name, "--brokers", p.Kafka.Addrs()[0], "--store", store,
		"--shard-key", "tenant", p.shard.URL)
	require.Contains(t, file, "documents: {shard_key: tenant, exclude: [password], replica_identity: key}")
	require.Contains(t, file, "shared: {shard_key: tenant, replica_identity: key} # publication other has it too")
	require.Contains(t, file, "unindexed: {shard_key: tenant, exclude: [password]} # it has large values")
	require.Contains(t, file, index)
	require.NotContains(t, file, "plain: {shard_key")
	file = strings.NewReplacer("${S1_URL}", p.shard.URL, "${G1_URL}", store).Replace(file)
	require.NoError(t, os.WriteFile(p.ConfigPath(), []byte(file+"api: {listen: '127.0.0.1:0'}\n"), 0o600))
	p.Up()
	keyed, full := p.walOfCounting("documents"), p.walOfCounting("unindexed")
	t.Logf("WAL with no pipeline: %d bytes; under key: %d; under full: %d", alone, keyed, full)
	require.LessOrEqual(t, float64(keyed), 1.2*float64(alone))
	require.Greater(t, full, 100*alone)
	p.RequireRight()

	t.Log("pg_dump works with the flag that check gives")
	role := stacktest.Name("backup")
	p.shard.AsSuperuser(fmt.Sprintf(`CREATE ROLE %s; GRANT SELECT ON ALL TABLES IN SCHEMA public TO %[1]s`, role))
	defer p.shard.AsSuperuser(fmt.Sprintf(`DROP OWNED BY %s; DROP ROLE %[1]s`, role))
	flag := regexp.MustCompile(`pg_dump (--\S+)`).FindStringSubmatch(check)
	require.NotNil(t, flag, check)
	dump, err := exec.CommandContext(t.Context(), filepath.Join(p.shard.Server.BinDir(), "pg_dump"), "--role", role,
		strings.ReplaceAll(flag[1], "'", ""), p.shard.SuperuserURL).CombinedOutput()
	require.NoError(t, err, "%.500s", dump)
	require.Contains(t, string(dump), "COPY public.plain")

	p.shard.AsSuperuser(`CREATE PUBLICATION everything FOR ALL TABLES`)
	require.Contains(t, p.Must("check"), "publication everything is FOR ALL TABLES")
	p.requireWritable("plain")
	p.RequireRight()
}
