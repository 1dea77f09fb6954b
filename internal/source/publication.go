package source

import (
	"context"
	"fmt"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
)

// lockTimeout bounds how long the application can queue behind the pipeline's DDL.
const lockTimeout = "250ms"

// Briefly makes one statement give up on a lock rather than hold up the application.
func Briefly(statement string) string {
	return fmt.Sprintf("BEGIN; SET LOCAL lock_timeout = '%s'; %s; COMMIT;", lockTimeout, statement)
}

// CreatePublicationSQL publishes partitions under their own names: through the root, Postgres would
// pass off a partition's key-only old row as a full one.
func (s *Shard) CreatePublicationSQL(serverVersion int) string {
	generated := ""
	if serverVersion >= GeneratedColumnsSince {
		// Without this, a stored generated column under REPLICA IDENTITY FULL fails the application's updates.
		generated = ", publish_generated_columns = stored"
	}
	return s.Schema.SQL(`CREATE PUBLICATION {schema} FOR TABLE {schema}.signals WITH (publish_via_partition_root = false` + generated + `)`)
}

// PublishSQL lists the statements that a table still needs to be streamed with full old rows.
func (s *Shard) PublishSQL(table config.Table, shape *Shape) []string {
	var statements []string
	for _, leaf := range shape.Leaves {
		if !leaf.Full {
			statements = append(statements, Briefly("ALTER TABLE "+leaf.Name+" REPLICA IDENTITY FULL"))
		}
	}
	if shape.Published == 0 {
		// The lock waits out open writers, whose earlier changes neither the stream nor a backfill would carry.
		name := Qualified(table)
		statements = append(statements, Briefly("LOCK TABLE "+name+" IN SHARE MODE; "+s.Schema.SQL("ALTER PUBLICATION {schema} ADD TABLE ONLY ")+name))
	}
	return statements
}

// UnpublishSQL takes a table, given in SQL, out of the publication.
func (s *Shard) UnpublishSQL(qualified string) string {
	return Briefly(s.Schema.SQL("ALTER PUBLICATION {schema} DROP TABLE ONLY ") + qualified)
}

// Tracked is a table that setup has handed to capture.
type Tracked struct {
	Name string
	// Shape is as capture last saw it, and nil before it has.
	Shape   *Shape
	Problem string
}

// Track records a table's shape and problem. A nil shape makes capture treat the table as new.
func (s *Shard) Track(ctx context.Context, db pg.Querier, table Tracked) error {
	_, err := db.Exec(ctx, s.Schema.SQL(`UPDATE {schema}.tables SET shape = $2, problem = $3 WHERE name = $1`), table.Name, table.Shape, table.Problem)
	return err
}

// HasPublication tells whether the publication exists and still carries signals.
func (s *Shard) HasPublication(ctx context.Context) (exists bool, err error) {
	err = s.DB.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid WHERE pubname = $1 AND prrelid = to_regclass($2))`,
		s.Schema.Name, pg.Ident(s.Schema.Name, SignalsTable)).Scan(&exists)
	return exists, err
}

// Tracked lists the tables that have been set up, by name.
func (s *Shard) Tracked(ctx context.Context) (map[string]Tracked, error) {
	rows, err := pg.All[Tracked](ctx, s.DB, s.Schema.SQL(`SELECT name, shape, problem FROM {schema}.tables`))
	tracked := make(map[string]Tracked, len(rows))
	for _, row := range rows {
		tracked[row.Name] = row
	}
	return tracked, err
}
