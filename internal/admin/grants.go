package admin

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shardstream/shardstream/internal/pg"
)

// Grants is what an administrator gives the pipeline's login on some servers.
type Grants struct {
	Servers    []string `json:"servers"`
	Statements []string `json:"statements"`
}

// Grants lists all access that the configuration needs, and asks no server. Those that need the same share an entry.
func (p *Pipeline) Grants() []Grants {
	var all []Grants
	add := func(server string, statements []string) {
		if i := slices.IndexFunc(all, func(g Grants) bool { return slices.Equal(g.Statements, statements) }); i >= 0 {
			all[i].Servers = append(all[i].Servers, server)
		} else {
			all = append(all, Grants{[]string{server}, statements})
		}
	}
	add("kafka", p.kafkaACLs())
	urls := p.databaseURLs()
	for _, server := range slices.Sorted(maps.Keys(urls)) {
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
	role, database := pg.Ident(login.User), login.Database
	if database == "" {
		database = login.User
	}
	grants := []string{fmt.Sprintf("GRANT CONNECT, CREATE ON DATABASE %s TO %s;", pg.Ident(database), role)}
	if shard {
		grants = append(grants,
			fmt.Sprintf("ALTER ROLE %s REPLICATION; -- on RDS: GRANT rds_replication TO %[1]s;", role),
			fmt.Sprintf("GRANT <owner of the tables> TO %s; -- unless it owns them", role),
			fmt.Sprintf("GRANT SET ON PARAMETER session_replication_role TO %s; -- only for resharding; from Postgres 15", role))
	}
	return grants
}

// kafkaACLs go by prefix, since the name of every topic and group starts with the pipeline's and a dot.
func (p *Pipeline) kafkaACLs() []string {
	allow := fmt.Sprintf("kafka-acls.sh --add --allow-principal 'User:%s' --resource-pattern-type prefixed", p.kafkaPrincipal())
	prefix := p.Config.Name + "."
	return []string{
		allow + " --topic " + prefix + " --operation Read --operation Write --operation DescribeConfigs",
		allow + " --group " + prefix + " --operation Read",
		allow + " --topic " + prefix + " --operation Create --operation Delete # unless you create and delete the topics yourself",
	}
}

// kafkaPrincipal follows the broker's default rules.
func (p *Pipeline) kafkaPrincipal() string {
	if login := p.Config.Kafka.SASL; login != nil {
		return login.Username
	}
	if secure, err := p.Config.Kafka.TLS.Client(); err == nil && secure != nil && len(secure.Certificates) > 0 {
		return secure.Certificates[0].Leaf.Subject.String()
	}
	return "ANONYMOUS"
}
