package source

import (
	"context"
	"fmt"
	"maps"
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

// CreatePublicationSQL creates the publication, with only the signals table in it.
//
// Partitions are published under their own names. Through the root table, Postgres would label an old row as complete
// even if its partition had logged only the key.
func (s *Shard) CreatePublicationSQL(serverVersion int) string {
	generated := ""
	if serverVersion >= generatedColumnsSince {
		// Without this, a stored generated column under REPLICA IDENTITY FULL fails the application's updates.
		generated = ", publish_generated_columns = stored"
	}
	return s.Schema.SQL(
		`CREATE PUBLICATION {schema} FOR TABLE {schema}.signals WITH (publish_via_partition_root = false` +
			generated + `)`)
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
		add := unless("duplicate_object", s.Schema.SQL("ALTER PUBLICATION {schema} ADD TABLE ONLY ")+name)
		statements = append(statements, WithLockTimeout("LOCK TABLE "+name+" IN SHARE MODE; "+add))
	}
	return statements
}

// unpublishSQL takes a table out of the publication. Its name is qualified and quoted.
func (s *Shard) unpublishSQL(qualified string) string {
	return WithLockTimeout(unless("undefined_object",
		s.Schema.SQL("ALTER PUBLICATION {schema} DROP TABLE ONLY ")+qualified))
}

// unless makes a statement ignore one error condition. Setup and capture may both be making the same change.
func unless(condition, statement string) string {
	return "DO " + pg.Literal("BEGIN "+statement+"; EXCEPTION WHEN "+condition+" THEN NULL; END")
}

// UnpublishOthersSQL lists the statements that take every table but these out of the publication.
func (s *Shard) UnpublishOthersSQL(ctx context.Context, kept map[string]*Shape) ([]string, error) {
	oids := lists.Map(slices.Collect(maps.Values(kept)), func(shape *Shape) uint32 { return shape.OID })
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

// HasPublication tells whether the publication exists and still carries signals.
func (s *Shard) HasPublication(ctx context.Context) (exists bool, err error) {
	return pg.Value[bool](ctx, s.pool, `
		SELECT EXISTS (
			SELECT FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid
			WHERE pubname = $1 AND prrelid = to_regclass($2))`,
		s.Schema.Name, pg.Ident(s.Schema.Name, SignalsTable))
}

// RequirePublication fails unless the publication exists, since the slot sends nothing without it.
func (s *Shard) RequirePublication(ctx context.Context) error {
	published, err := s.HasPublication(ctx)
	if err == nil && !published {
		return fmt.Errorf("publication %s is missing: %w", s.Schema.Name, pg.ErrNotSetUp)
	}
	return err
}
