package setup

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
)

// Grants is what an administrator gives the pipeline's login on some servers.
type Grants struct {
	Servers    []string `json:"servers"`
	Statements []string `json:"statements"`
}

// ListGrants lists all access that the configuration needs, without asking any server. Servers that need the same
// statements share an entry.
func ListGrants(p *pipeline.Pipeline) (all []Grants) {
	add := func(server string, statements []string) {
		if i := slices.IndexFunc(all, func(g Grants) bool { return slices.Equal(g.Statements, statements) }); i >= 0 {
			all[i].Servers = append(all[i].Servers, server)
		} else {
			all = append(all, Grants{[]string{server}, statements})
		}
	}
	add("kafka", kafkaACLs(p.Config))
	urls := databaseURLs(p.Config)
	for _, server := range lists.Keys(urls) {
		add(server, postgresGrants(urls[server], strings.HasPrefix(server, "shard ")))
	}
	for _, target := range p.Targets {
		if statements := target.Grants(); len(statements) > 0 {
			add(target.Name(), statements)
		}
	}
	return all
}

func postgresGrants(url string, shard bool) []string {
	login, _ := pgconn.ParseConfig(url) // the configuration has been checked
	role, database := pg.Ident(login.User), cmp.Or(login.Database, login.User)
	grants := []string{fmt.Sprintf("GRANT CONNECT, CREATE ON DATABASE %s TO %s;", pg.Ident(database), role)}
	if shard {
		grants = append(grants,
			fmt.Sprintf("ALTER ROLE %s REPLICATION; -- on RDS: GRANT rds_replication TO %[1]s;", role),
			fmt.Sprintf("GRANT <owner of the tables> TO %s; -- unless it owns them", role),
			fmt.Sprintf("GRANT SET ON PARAMETER session_replication_role TO %s; -- only for resharding; "+
				"from Postgres 15", role))
	}
	return grants
}

// kafkaACLs gives three commands: for the topics, for the consumer groups, and for creating topics. They go by prefix,
// since the name of every topic and group starts with the pipeline's name and a dot.
func kafkaACLs(cfg *config.Config) []string {
	allow := fmt.Sprintf("kafka-acls.sh --add --allow-principal 'User:%s' --resource-pattern-type prefixed",
		kafkaPrincipal(cfg))
	prefix := cfg.Name + "."
	return []string{
		allow + " --topic " + prefix + " --operation Read --operation Write --operation DescribeConfigs",
		allow + " --group " + prefix + " --operation Read",
		allow + " --topic " + prefix +
			" --operation Create --operation Delete --operation AlterConfigs # unless you manage the topics yourself",
	}
}

// kafkaPrincipal is the name by which a broker with the default mapping rules knows this client.
func kafkaPrincipal(cfg *config.Config) string {
	if login := cfg.Kafka.SASL; login != nil {
		return login.Username
	}
	if secure, err := cfg.Kafka.TLS.Client(); err == nil && secure != nil && len(secure.Certificates) > 0 {
		return secure.Certificates[0].Leaf.Subject.String()
	}
	return "ANONYMOUS"
}

// databaseURLs gives the URL of every Postgres database, under the name that it has in a Plan.
func databaseURLs(cfg *config.Config) map[string]string {
	urls := map[string]string{"control database": cfg.Control.URL}
	for name, shard := range cfg.Shards {
		urls["shard "+name] = shard.URL
	}
	for name, store := range cfg.GSI.Stores {
		urls["gsi."+name] = store.URL
	}
	return urls
}
