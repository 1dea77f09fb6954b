//go:build long

package assumptions_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

// stored is a pipeline with a unique index, and no audit to hide a fault. Its store is also its control database.
type stored struct {
	*rig.Rig
	shard, store *rig.Database
}

func newStored(t *testing.T) stored {
	t.Parallel()
	r := rig.New(t, rig.Options{
		Servers: rig.Shards(1), Stores: 1, Tables: `{users: {shard_key: k}}`,
		Indexes: `{by_email: {table: users, columns: [email], unique: true}}`,
		Schema:  `CREATE TABLE users (k int NOT NULL, id int PRIMARY KEY, email text)`,
	})
	r.Set("audit", "{rows_per_second: 0}")
	r.Shards["s1"].Exec(`INSERT INTO users SELECT i % 7, i, 'user' || i FROM generate_series(1, 100) i`)
	return stored{r, r.Shards["s1"], r.Stores["g1"]}
}

// addUser gives the new user's email.
func (s stored) addUser() string {
	return rig.Value[string](s.shard,
		`INSERT INTO users SELECT 1, max(id) + 1, 'user' || max(id) + 1 FROM users RETURNING email`)
}

// whole is what ClickHouse tells analysts. A shard with no row is not whole.
func (s stored) whole() bool {
	return len(s.Analytics("SELECT shard FROM _"+s.Name+".freshness WHERE whole")) > 0
}

// storageTable names the table in ClickHouse that holds the users.
func (s stored) storageTable() string {
	found := s.Analytics("SELECT name FROM system.tables WHERE database = '_" + s.Name + "' AND name LIKE 'users_v%'")
	require.Len(s.T, found, 1)
	return fmt.Sprintf("_%s.%s", s.Name, found[0]["name"])
}

func TestAnIndexStoreThatLosesDataGrantsNoTakenKeyAndIsReloaded(t *testing.T) {
	s := newStored(t)
	s.Must("setup")
	writer, api := s.Start("--roles", "capture,gsi"), s.Start("--roles", "api")
	s.Wait()
	claim := func(key, owner, ttl string) int {
		return api.Request(http.MethodPost, "/v1/indexes/by_email/claims",
			fmt.Sprintf(`{"key": %q, "owner": ["1", %q], "ttl": %q}`, key, owner, ttl)).Status
	}
	on := func(table, sql string) func() {
		return func() {
			s.store.Exec(fmt.Sprintf(sql, rig.Value[string](s.store, `
				SELECT schemaname || '.' || tablename FROM pg_tables
				WHERE schemaname = $1 AND starts_with(tablename, $2)`, "shardstream__gsi_"+s.Name, table+"_")))
		}
	}
	var restore func()
	for i, loss := range []struct {
		what string
		do   func()
	}{
		{"truncate the entries", on("entries", "TRUNCATE %s")},
		{"delete the entries", on("entries", "DELETE FROM %s")},
		{"drop the entries", on("entries", "DROP TABLE %s")},
		{"truncate the claims", on("claims", "TRUNCATE %s")},
		{"drop the claims", on("claims", "DROP TABLE %s")},
		{"truncate every table", func() { truncateSchema(s.Rig, s.store, "gsi") }},
		{"restore the database", func() { restore() }},
	} {
		t.Log(loss.what)
		restore = dump(s.Rig, s.store)
		taken, reserved := s.addUser(), fmt.Sprint("reserved", i)
		s.Wait()
		require.Equal(t, http.StatusCreated, claim(reserved, "1000", "4s"))
		requireRefusals := func() {
			require.GreaterOrEqual(t, claim(taken, "2000", "1s"), http.StatusBadRequest, loss.what)
			answer := api.Lookup("by_email", taken)
			notFound := answer.Status == http.StatusOK && len(answer.Matches) == 0
			require.False(t, notFound, "%s: %s", loss.what, answer.Body)
		}
		deadline := rig.Value[string](s.store, `SELECT (now() + '3s')::text`)

		loss.do()
		granted := claim(reserved, "2000", "1s") < http.StatusBadRequest
		require.False(t, granted && rig.Value[bool](s.store, `SELECT now() < $1::text::timestamptz`, deadline),
			"%s: a reserved key is granted", loss.what)
		rig.Until(t, "the index answers and grants again", func() bool {
			requireRefusals()
			return api.Lookup("by_email", "nobody").Status == http.StatusOK &&
				claim(fmt.Sprint("free", i), "3000", "1s") < http.StatusBadRequest
		})
		s.RequireRight()
		require.Equal(t, http.StatusConflict, claim(taken, "2000", "1s"))
	}
	writer.AwaitLog("recovered the control database")
	s.Must("check")
}

func TestClickHouseIsNotWholeOnceItLosesDataAndIsReloaded(t *testing.T) {
	s := newStored(t)
	s.WithAnalytics(nil, "{users: {}}")
	process := s.Up()
	backup := "_" + s.Name + ".backup"
	for _, statements := range [][]string{
		{"TRUNCATE TABLE STORAGE"},
		{"ALTER TABLE STORAGE DELETE WHERE 1 SETTINGS mutations_sync = 1"},
		{"DROP TABLE STORAGE SYNC"},
		{"EXCHANGE TABLES STORAGE AND " + backup},
		{"TRUNCATE TABLE STORAGE", "INSERT INTO STORAGE SELECT * FROM " + backup},
	} {
		t.Log(statements)
		storage := s.storageTable()
		s.Analytics("CREATE TABLE " + backup + " CLONE AS " + storage)
		s.addUser()
		s.Wait()
		require.True(t, s.whole())

		process.Freeze()
		for _, sql := range statements {
			s.Analytics(strings.ReplaceAll(sql, "STORAGE", storage))
		}
		whole, status := s.whole(), s.Try("status")
		process.Thaw()
		require.False(t, whole, statements)
		require.Regexp(t, `analytics: .*emptied, dropped or restored`, status.Output())

		s.Analytics("DROP TABLE " + backup + " SYNC")
		s.RequireRight()
		require.True(t, s.whole())
	}
	s.Must("check")
}

func TestNoTargetIsCompleteOnceRetentionHasPassedIt(t *testing.T) {
	s := newStored(t)
	s.WithAnalytics(nil, "{users: {}}")
	s.WithSearch(nil, "{users: {}}")
	s.Must("setup")
	api, consumers := s.Start("--roles", "capture,api"), s.Start("--roles", "gsi,search,analytics")
	s.Wait()
	require.True(t, s.whole())
	consumers.Stop()
	missed := s.addUser()
	rig.Until(t, "Kafka has the row", func() bool { return len(s.Changes("users")) > 100 })
	// This moves the start of the log as retention does, without the wait.
	admin, err := kgo.NewClient(kgo.SeedBrokers(s.Kafka.Addrs()...))
	require.NoError(t, err)
	defer admin.Close()
	expired := kmsg.DeleteRecordsRequestTopic{Topic: s.Config().Topic()}
	for partition := range int32(4) {
		expired.Partitions = append(expired.Partitions,
			kmsg.DeleteRecordsRequestTopicPartition{Partition: partition, Offset: -1})
	}
	_, err = (&kmsg.DeleteRecordsRequest{
		TimeoutMillis: 60_000, Topics: []kmsg.DeleteRecordsRequestTopic{expired},
	}).RequestWith(t.Context(), admin)
	require.NoError(t, err)

	consumers = s.Start("--roles", "gsi,search,analytics")
	for _, kind := range []string{"gsi", "search", "analytics"} {
		consumers.AwaitLog("shardstream rebuild " + kind)
	}
	require.False(t, s.whole())
	rig.Until(t, "the index is incomplete, however stale an answer may be", func() bool {
		return api.Lookup("by_email", missed, "max_staleness=1h").Status == http.StatusServiceUnavailable
	})
	for _, target := range s.Status().Targets {
		require.Equal(t, "stopped", target.State, target.Name)
	}

	for _, kind := range []string{"gsi", "search", "analytics"} {
		s.Must("rebuild", kind)
	}
	s.RequireRight()
	require.True(t, s.whole())
}

func TestAPassingErrorDuringARebuildFreezesNoView(t *testing.T) {
	s := newStored(t)
	s.WithAnalytics(nil, "{users: {}}")
	s.Up()
	proxy := stacktest.NewProxy(t, s.ClickHouse.Addr())
	throughProxy := s.ConfigWith("analytics.url", proxy.URL(s.ClickHouse.URL()))
	frozen := "SELECT id FROM _" + s.Name + ".views WHERE JSONExtractBool(definition, 'frozen')"
	// Each rebuild loses its connection at a later one of the reads of the table's columns, until one has no more.
	for skipped, wasCut := 0, true; wasCut; skipped++ {
		proxy.Restore()
		reached := proxy.HoldRequests("is_in_sorting_key", skipped)
		ended := make(chan rig.Outcome)
		go func() { ended <- s.Try("rebuild", "analytics", "--config", throughProxy) }()
		select {
		case <-reached:
			proxy.Cut()
			proxy.Restore()
			<-ended
		case outcome := <-ended:
			require.Zero(t, outcome.Status, outcome.Output())
			require.Positive(t, skipped)
			wasCut = false
		}
		require.Empty(t, s.Analytics(frozen), "after an error in read %d", skipped+1)
	}
	s.addUser()
	s.RequireRight()
}
