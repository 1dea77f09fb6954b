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

// PublishSQL lists the statements that a table still needs to be streamed with its old rows.
func (s *Shard) PublishSQL(shape *Shape) []string {
	var statements []string
	for _, leaf := range shape.Leaves {
		if wanted := shape.replicaIdentity(); leaf.ReplicaIdentity != wanted {
			statements = append(statements, WithLockTimeout("ALTER TABLE "+leaf.Name+" REPLICA IDENTITY "+wanted))
		}
	}
	if shape.Published == 0 {
		// The lock waits for open writers. What they wrote before the table was published is not streamed, and a
		// backfill that starts before they commit would not see it either.
		name := shape.Qualified()
		sql := "LOCK TABLE " + name + " IN SHARE MODE; "
		if narrowed := shape.facts.Narrowed; len(narrowed) > 0 {
			// The table leaves too if only a partition is narrowed. Its new Published then shows the gap.
			for _, m := range lists.AppendNew(slices.Clone(narrowed), member{OID: shape.OID, Name: name}) {
				sql += s.dropMemberSQL("TABLE ONLY "+m.Name) + "; "
			}
		}
		add := unless("duplicate_object", s.Schema.SQL("ALTER PUBLICATION {schema} ADD TABLE ONLY ")+name)
		statements = append(statements, WithLockTimeout(sql+add))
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

// PublicationRepairs lists the statements that would bring the publication in line with the survey. Each inner list
// is for one relation, and must run in order. A relation whose updates would fail while it is published is taken out.
func (s *Shard) PublicationRepairs(ctx context.Context, survey *Survey) (repairs [][]string, err error) {
	for name, shape := range survey.Shapes {
		switch {
		case !survey.mayPublish(name):
		case shape.Problem == "" && shape.OID != 0:
			if statements := s.PublishSQL(shape); len(statements) > 0 {
				repairs = append(repairs, statements)
			}
		case shape.Published != 0 && shape.blocksWrites():
			repairs = append(repairs, []string{s.unpublishSQL(shape.Qualified())})
		}
	}
	// A process with another configuration file cannot tell which tables should not be published.
	if !survey.IsApplied() {
		return repairs, nil
	}
	others, err := s.UnpublishOthersSQL(ctx, survey.Shapes)
	return slices.AppendSeq(repairs, slices.Chunk(others, 1)), err
}
