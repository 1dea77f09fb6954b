package source

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
)

// lockTimeout bounds how long the application can queue behind the pipeline's DDL.
const lockTimeout = "250ms"

// WithLockTimeout wraps a statement in a transaction under lockTimeout. It then fails when it cannot get a lock, and
// does not make the application's queries queue behind it.
func WithLockTimeout(statement string) string {
	return fmt.Sprintf("BEGIN; SET LOCAL lock_timeout = '%s'; %s; COMMIT;", lockTimeout, statement)
}

// guardedSQL wraps DDL on one of the application's tables, whose name is qualified and quoted. exclusive says that its
// lock conflicts with readers too.
//
// The transaction does not ask for the lock while a long transaction has the table, since even a short wait in the
// queue stalls the application. It rolls back if it has made Postgres refuse the table's updates, which a publication
// that is newer than the survey can cause.
func (s *Shard) guardedSQL(table string, exclusive bool, ddl string) string {
	return WithLockTimeout(s.awaitUsersSQL(table, exclusive) + "; " + ddl + "; " +
		s.Schema.SQL("SELECT {schema}.require_writable(") + pg.Literal(table) + ")")
}

func (s *Shard) awaitUsersSQL(table string, readers bool) string {
	return fmt.Sprintf("SELECT %s(%s, %t)", pg.Ident(s.Schema.Name, "await_users"), pg.Literal(table), readers)
}

// PublishSQL lists the statements that a table still needs to be streamed with its old rows.
func (s *Shard) PublishSQL(shape *Shape) []string { return s.publishSQL(shape, shape.facts.identities) }

func (s *Shard) publishSQL(shape *Shape, identities []identityPlan) (statements []string) {
	name := shape.Qualified()
	if narrowed := shape.facts.Narrowed; len(narrowed) > 0 {
		// The table leaves too if only a partition is narrowed. Its new Published then shows the gap.
		members := lists.AppendNew(slices.Clone(narrowed), member{OID: shape.OID, Name: name})
		statements = append(statements, WithLockTimeout(lists.Join(members, "; ", func(m member) string {
			return s.dropMemberSQL("TABLE ONLY " + m.Name)
		})))
	}
	statements = append(statements, s.identitySQL(identities)...)
	if shape.Published == 0 {
		// The lock waits for open writers. What they wrote before the table was published is not streamed, and a
		// backfill that starts before they commit would not see it either.
		add := unless("duplicate_object", s.Schema.SQL("ALTER PUBLICATION {schema} ADD TABLE ONLY ")+name)
		statements = append(statements, s.guardedSQL(name, false, "LOCK TABLE "+name+" IN SHARE MODE; "+add))
	}
	return statements
}

// unpublishSQL takes a table out of the publication. Its name is qualified and quoted.
func (s *Shard) unpublishSQL(qualified string) string {
	return WithLockTimeout(s.dropMemberSQL("TABLE ONLY " + qualified))
}

func (s *Shard) dropMemberSQL(what string) string {
	return unless("undefined_object", s.Schema.SQL("ALTER PUBLICATION {schema} DROP ")+what)
}

// member is a table or partition that the publication lists. Its name is qualified and quoted.
type member struct {
	OID  uint32 `json:"oid"`
	Name string `json:"name"`
}

// narrowedSQL selects, as JSON, the members among some OIDs that a publication has with a row filter or a column list.
// Postgres 14 has neither, nor their columns.
func narrowedSQL(publication, oids string) string {
	return `(
		SELECT json_agg(json_build_object('oid', prrelid::bigint, 'name', prrelid::regclass)) FROM pg_publication_rel r
		WHERE prrelid = ANY (` + oids + `)
		  AND prpubid = (SELECT oid FROM pg_publication WHERE pubname = ` + publication + `)
		  AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL)`
}

// unless makes a statement ignore one error condition. Setup and capture may both be making the same change.
func unless(condition, statement string) string {
	return "DO " + pg.Literal("BEGIN "+statement+"; EXCEPTION WHEN "+condition+" THEN NULL; END")
}

// UnpublishOthersSQL lists the statements that take every table but these out of the publication.
func (s *Shard) UnpublishOthersSQL(ctx context.Context, kept map[string]*Shape) ([]string, error) {
	var oids []uint32
	for _, shape := range kept {
		oids = append(oids, shape.OID)
		// A narrowed partition is left to PublishSQL. Taking it out here would hide that changes were lost.
		for _, m := range shape.facts.Narrowed {
			oids = append(oids, m.OID)
		}
	}
	others, err := pg.Column[string](ctx, s.pool, `
		SELECT format('%I.%I', nspname, relname) FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid
		JOIN pg_class c ON c.oid = prrelid JOIN pg_namespace n ON n.oid = relnamespace
		WHERE pubname = $1 AND nspname <> $1 AND c.oid NOT IN (SELECT unnest($2::oid[])) ORDER BY 1`,
		s.Schema.Name, oids)
	return lists.Map(others, s.unpublishSQL), blame.On("read the publication", err)
}
