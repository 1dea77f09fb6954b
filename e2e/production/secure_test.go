package production_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/e2e/shop"
)

// writeFile puts a file beside the configuration, and gives its path.
func writeFile(r *rig.Rig, name, content string) string {
	r.T.Helper()
	path := filepath.Join(r.Dir, name)
	require.NoError(r.T, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func writePair(r *rig.Rig, name string, pair stack.KeyPair) (yaml string) {
	writeFile(r, name+".crt", pair.Certificate)
	writeFile(r, name+".key", pair.Key)
	return fmt.Sprintf("cert_file: %s.crt, key_file: %[1]s.key", name)
}

// grantsFor gives what `check --grants` prints for a server.
func grantsFor(r *rig.Rig, server string) []string {
	r.T.Helper()
	all := rig.Decode[[]rig.Grants](r.T, r.Must("check", "--grants", "--json"))
	i := slices.IndexFunc(all, func(g rig.Grants) bool { return slices.Contains(g.Servers, server) })
	require.GreaterOrEqual(r.T, i, 0, "no grants for %s", server)
	return all[i].Statements
}

// ask sends a GET with an Authorization header, unless that is empty.
func ask(t *testing.T, client *http.Client, address, authorization string) (status int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address, http.NoBody)
	require.NoError(t, err)
	if authorization != "" {
		request.Header.Set("Authorization", authorization)
	}
	response, err := client.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(data)
}

func httpsURL(process *rig.Process) string {
	return strings.Replace(process.URL(), "http:", "https:", 1)
}

// Every login has only what `check --grants` prints, so this also shows that the list is enough.
func mainJobOverTLSAndSCRAM(t *testing.T, broker *stack.SecureKafka, security stack.Security) {
	server := stacktest.NewPostgres(t, stack.PostgresOptions{})
	ca := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(ca, []byte(security.Authority.Certificate), 0o600))
	r := newSecureShop(t, server, broker.Kafka, security, ca)
	s := r.FillShop(10, 500)

	r.Set("kafka", `{brokers: %q, partitions: 4, tls: {ca_file: %q}}`, broker.SASL, ca)
	r.Set("kafka.sasl", `{mechanism: scram-sha-512, username: %s, password: "${file:password}"}`, security.User)
	allow(t, broker, grantsFor(r, "kafka")...)
	writeFile(r, "token", token+"\n")
	r.Set("api", `{listen: "127.0.0.1:0", tokens: ["${file:token}"], tls: {%s}}`,
		writePair(r, "api", security.Authority.Issue("api")))
	documents, rows := secureSearch(t, r, security, ca), secureAnalytics(t, r, security, ca)

	rig.Until(t, "the ACLs hold", func() bool { return !strings.Contains(r.Try("check").Output(), "ACLs keep") })
	process := r.Up()
	stopWriting := r.Write(s, &shop.Load{Clients: 1, PerSecond: 50, Orders: 60})
	r.Wait()
	stopWriting()
	r.Shards[s.ShardOf(4)].Exec(`INSERT INTO orders VALUES (4, 1000, 'ann@example.com', 'Ann', 'paid', 12.50)`)
	r.Wait()

	status, body := ask(t, security.Authority.Client(),
		httpsURL(process)+"/v1/indexes/orders_by_email/lookup?key=ann@example.com&rows=true", "Bearer "+token)
	require.Equal(t, http.StatusOK, status, body)
	require.Contains(t, body, `"total":"12.50"`)
	orders := 0
	for _, shard := range r.Shards {
		orders += rig.Value[int](shard, `SELECT count(*) FROM orders`)
	}
	require.Equal(t, orders, documents())
	require.Equal(t, orders, rows())
	r.Must("rebuild", "analytics")
	r.Must("rebuild", "search")
	r.Must("verify")
	r.Must("status")

	var readers, insecure int
	require.NoError(t, stacktest.Connect(t, server.URL()).QueryRow(t.Context(), `
		SELECT count(*) FILTER (WHERE backend_type = 'walsender'),
		       count(*) FILTER (WHERE NOT ssl OR rolsuper OR rolname <> $1)
		FROM pg_stat_activity JOIN pg_stat_ssl USING (pid) JOIN pg_roles ON oid = usesysid
		WHERE application_name LIKE 'shardstream%'`,
		security.User).Scan(&readers, &insecure))
	require.Equal(t, 2, readers)
	require.Zero(t, insecure)
	process.Stop()
	require.NotContains(t, process.Log(), security.Password)
	require.NotContains(t, process.Log(), token)
	r.Must("teardown", "--yes", "--targets")
}

// newSecureShop has a login that owns neither the databases nor the tables.
func newSecureShop(
	t *testing.T, server *stack.Postgres, kafka *stack.Kafka, security stack.Security, ca string,
) *rig.Rig {
	r := rig.New(t, rig.Options{Kafka: kafka, Servers: []*stack.Postgres{server, server}, Stores: 1})
	delete(r.Stores, "g1")
	store := r.AddStore(server)
	require.NoError(t,
		server.Exec(t.Context(), fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD '%s'", security.User, security.Password)))
	writeFile(r, "password", security.Password+"\n")
	places := map[string]*rig.Database{"shards.s1": r.Shards["s1"], "shards.s2": r.Shards["s2"], "gsi.stores.g1": store}
	options := "sslmode=verify-full&channel_binding=require&sslrootcert=" + ca
	for key, db := range places {
		r.Set(key+".url", `"postgres://%s:${file:password}@%s/%s?%s"`, security.User, server.Addr(), db.Name, options)
	}
	require.NoError(t, server.RequireTLS(t.Context(), security.Authority))
	for key, db := range places {
		db.Reconnect(strings.Replace(db.URL, "sslmode=disable", options, 1))
		name := strings.NewReplacer("shards.", "shard ", "stores.", "").Replace(key)
		db.AsSuperuser(strings.ReplaceAll(strings.Join(grantsFor(r, name), "\n"), "<owner of the tables>", db.Role))
	}
	return r
}

func secureSearch(t *testing.T, r *rig.Rig, security stack.Security, ca string) (count func() int) {
	r.Set("search",
		`{url: "https://127.0.0.1:1", ca_file: %q, username: %s, password: "${file:password}", tables: {orders: {}}}`,
		ca, security.User)
	_, role, _ := strings.Cut(grantsFor(r, "search")[0], "{")
	node := stacktest.NewSecureSearch(t, security, "{"+role)
	r.Set("search.url", `"https://%s"`, node.Addr())
	return func() int {
		client, path := security.Authority.Client(), node.Addr()+"/"+r.Alias("orders")+"/_count"
		status, _ := ask(t, client, "https://"+path, "")
		require.Equal(t, http.StatusUnauthorized, status)
		_, body := ask(t, client, "https://"+security.User+":"+security.Password+"@"+path, "")
		var answer struct{ Count int }
		require.NoError(t, json.Unmarshal([]byte(body), &answer))
		return answer.Count
	}
}

func secureAnalytics(t *testing.T, r *rig.Rig, security stack.Security, ca string) (count func() int) {
	r.Set("analytics", `{url: "clickhouse://127.0.0.1:1", tables: {orders: {}}}`)
	var grants []string
	for _, grant := range grantsFor(r, "analytics") {
		grants = append(grants, strings.TrimSuffix(grant, " TO <user>;"))
	}
	server := stacktest.NewSecureClickHouse(t, security, grants)
	r.Set("analytics.url", `"clickhouse://%s:${file:password}@%s?ca_file=%s"`,
		security.User, stacktest.NewTLSProxy(t, security.Authority, server.Addr()), ca)
	return func() (rows int) {
		_, body := ask(t, http.DefaultClient, server.HTTPURL()+"/?query=SELECT+count()+FROM+"+r.Name+".orders", "")
		require.NoError(t, json.Unmarshal([]byte(body), &rows), body)
		return rows
	}
}
