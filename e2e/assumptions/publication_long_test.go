//go:build long

package assumptions_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

const (
	insertsOnly = `ALTER PUBLICATION {own} SET (publish = 'insert');`
	everyChange = `ALTER PUBLICATION {own} SET (publish = 'insert, update, delete, truncate');`
)

func TestWhateverLosesChangesOnAShardIsHealedWithoutAnOperator(t *testing.T) {
	t.Parallel()
	p := newTampered(t)
	for _, sql := range []string{
		insertsOnly + `{write};` + everyChange,
		`ALTER PUBLICATION {own} SET (publish_via_partition_root = true); {write}`,
		`ALTER PUBLICATION {own} ADD TABLE events_0 WHERE (id > 1); {write}`,
		`ALTER PUBLICATION {own} DROP TABLE users, events; {write}; ALTER PUBLICATION {own} ADD TABLE users, events`,
		`ALTER PUBLICATION {own} DROP TABLE {own}.signals; {write}`,
		`ALTER PUBLICATION {own} RENAME TO elsewhere; {write}; ALTER PUBLICATION elsewhere RENAME TO {own}`,
		`DROP PUBLICATION {own}; {write}`,
		`ALTER TABLE events_0 SET UNLOGGED; {write}; ALTER TABLE events_0 SET LOGGED`,
		`ALTER TABLE users REPLICA IDENTITY DEFAULT; {write}; ALTER TABLE users REPLICA IDENTITY FULL`,
		`DROP TABLE {own}.backfills, {own}.signals; {write}`,
		`CREATE OR REPLACE FUNCTION {own}.signal(payload text) RETURNS void LANGUAGE sql AS ''; {write}`,
		`CREATE FUNCTION swallow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
			CREATE TRIGGER swallow BEFORE INSERT ON {own}.signals FOR EACH ROW EXECUTE FUNCTION swallow(); {write}`,
	} {
		t.Log(sql)
		p.awaitFound(p.write(sql))
		p.Wait()
	}
	p.requireHealthy()
}

func TestAnEditOfThePublicationThatIsUndoneWhileCaptureIsDownIsHealed(t *testing.T) {
	t.Parallel()
	p := newTampered(t)
	p.capture.Stop()
	email, committed := p.write(insertsOnly + `{write};` + everyChange)
	p.requireReported("publication {own} was altered")
	p.startCapture()
	p.awaitFound(email, committed)
	p.requireHealthy()
}

func TestAWriteThatCommitsAfterThePublicationIsMendedIsBackfilled(t *testing.T) {
	t.Parallel()
	p := newTampered(t)
	p.capture.Stop()
	p.shard.Exec(p.own(insertsOnly))
	open := stacktest.Connect(t, p.shard.URL)
	_, err := open.Exec(t.Context(), `BEGIN; UPDATE users SET email = 'late' WHERE id = 2`)
	require.NoError(t, err)
	p.startCapture()
	p.capture.AwaitLog("mended")
	_, err = open.Exec(t.Context(), `COMMIT`)
	require.NoError(t, err)
	p.requireHealthy()
}

func TestWhatOnlySetupCanRestoreStopsAnswersUntilItHasRun(t *testing.T) {
	t.Parallel()
	p := newTampered(t)
	email, committed := p.write(`TRUNCATE {own}.tables; {write}`)
	rig.Until(t, "lookups are refused", func() bool {
		return p.api.Lookup("users", "nobody").Status == http.StatusServiceUnavailable
	})
	p.requireReported("missing from the shard's list of captured tables: run `shardstream setup`")
	p.Must("setup")
	p.awaitFound(email, committed)
	p.requireHealthy()

	for _, sql := range []string{`TRUNCATE {own}.state`, `DROP SCHEMA {own} CASCADE`} {
		email, committed = p.write(sql + `; {write}`)
		require.Contains(t, strings.Join(p.Status().Shards[0].Problems, "\n"), "run `shardstream setup`")
		p.Must("setup")
		p.awaitFound(email, committed)
		p.requireHealthy()
	}
}

func TestMaintenanceOfAShardCostsNoBackfill(t *testing.T) {
	t.Parallel()
	p := newTampered(t)
	before := p.loads()
	for _, sql := range []string{
		`ANALYZE`, `VACUUM FREEZE`, `VACUUM FULL`, `CLUSTER events_0 USING events_0_pkey`,
		`COMMENT ON PUBLICATION {own} IS 'ours'; GRANT ALL ON ALL FUNCTIONS IN SCHEMA {own} TO pg_monitor;
			GRANT SELECT ON ALL TABLES IN SCHEMA {own}, public TO pg_monitor`,
		`CREATE TABLE other (id int PRIMARY KEY); ALTER PUBLICATION {own} ADD TABLE other WHERE (id > 0)`,
		`ALTER PUBLICATION {own} ADD TABLES IN SCHEMA public`,
		`ALTER TABLE {own}.backfills SET UNLOGGED`,
	} {
		p.shard.AsSuperuser(p.own(sql))
		p.awaitFound(p.write(`{write}`))
		p.Wait()
		require.Equal(t, before, p.loads(), sql)
	}
	p.capture.Stop()
	p.startCapture()
	p.requireHealthy()
	require.Equal(t, before, p.loads())
}
