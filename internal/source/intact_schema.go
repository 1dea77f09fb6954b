package source

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
)

// The migrations are the only definition of the pipeline's own tables and functions. These find each one's statements.
var (
	tableStatement = regexp.MustCompile(
		`(?ms)^(?:CREATE TABLE|ALTER TABLE|INSERT INTO|CREATE (?:UNIQUE )?INDEX [^;]*?ON) \{schema\}\.(\w+).*?;$`)
	functionStatement = regexp.MustCompile(
		`(?ms)^CREATE (?:OR REPLACE )?(FUNCTION \{schema\}\.(\w+)\(.*?\sAS (?:\$\$(.*?)\$\$|'(.*?)');` +
			`(?:\nREVOKE [^\n]*)?)`)
)

// fenceFunctions are replaced by package fence, which also creates fenceMarker, when the shard is first fenced.
var fenceFunctions = []string{"owns", "moving", "require_owner", "printed"}

const fenceMarker = "never_called"

type ownTable struct {
	Name                          string
	Logged, Secured, FullIdentity bool
	// Triggers and Rules have the quoted names of those that could drop or change a write.
	Triggers, Rules []string
}

func (s *Shard) inspectTables(ctx context.Context, i *Integrity) error {
	definitions := map[string]string{}
	for _, match := range tableStatement.FindAllStringSubmatch(strings.Join(migrations[:i.format], ""), -1) {
		definitions[match[1]] += match[0] + "\n"
	}
	tables, err := pg.All[ownTable](ctx, s.pool, `
		SELECT relname::text, relpersistence = 'p', row_security_active(c.oid), relreplident = 'f',
		       array(SELECT quote_ident(tgname) FROM pg_trigger
		             WHERE tgrelid = c.oid AND tgtype & 3 = 3 AND tgenabled <> 'D'),
		       array(SELECT quote_ident(rulename) FROM pg_rewrite WHERE ev_class = c.oid AND ev_enabled <> 'D')
		FROM pg_class c
		WHERE relname = ANY ($2::name[]) AND relnamespace = to_regnamespace($1) AND relkind = 'r' ORDER BY 1`,
		pg.Ident(s.Schema.Name), lists.Keys(definitions))
	if err != nil {
		return err
	}
	for _, t := range tables {
		s.checkOwnTable(i, t, definitions[t.Name])
		delete(definitions, t.Name)
		if err := s.inspectRows(ctx, i, t); err != nil {
			return err
		}
	}
	for _, name := range lists.Keys(definitions) {
		i.lost(precondition.OwnTables, true, "table "+s.Schema.Name+"."+name+" is missing")
		i.schemaRepairs = append(i.schemaRepairs, s.Schema.SQL(definitions[name]))
	}
	return nil
}

func (s *Shard) checkOwnTable(i *Integrity, t ownTable, definition string) {
	name := "table " + s.Schema.Name + "." + t.Name
	alter := func(action string) {
		i.schemaRepairs = append(i.schemaRepairs,
			WithLockTimeout("ALTER TABLE "+pg.Ident(s.Schema.Name, t.Name)+" "+action))
	}
	for _, trigger := range t.Triggers {
		i.lost(precondition.OwnTables, true, name+" has the trigger "+trigger+", which can drop writes")
		alter("DISABLE TRIGGER " + trigger)
	}
	for _, rule := range t.Rules {
		i.lost(precondition.OwnTables, true, name+" has the rule "+rule+", which can drop writes")
		alter("DISABLE RULE " + rule)
	}
	// These make writes fail, or lose rows only in a crash, after which the table is seen to be empty.
	for _, c := range []struct {
		broken        bool
		cause, action string
	}{
		{!t.Logged, "is unlogged", "SET LOGGED"},
		{t.Secured, "has row-level security", "DISABLE ROW LEVEL SECURITY"},
		{
			!t.FullIdentity && strings.Contains(definition, "REPLICA IDENTITY FULL"),
			"has lost its replica identity", "REPLICA IDENTITY FULL",
		},
	} {
		if c.broken {
			i.Mendable.Add(precondition.OwnTables, true, name+" "+c.cause, mend)
			alter(c.action)
		}
	}
}

// inspectRows looks into the tables that must not be emptied.
func (s *Shard) inspectRows(ctx context.Context, i *Integrity, t ownTable) error {
	switch {
	case t.Secured:
		// It cannot be read, so it is assumed to be as it was until that has been mended.
		i.now.Queued = i.now.Queued || t.Name == "backfills"
		i.routed = i.routed || t.Name == "ownership"
	case t.Name == "backfills":
		return s.own.QueryRow(ctx, `SELECT EXISTS (TABLE {schema}.backfills)`).Scan(&i.now.Queued)
	case t.Name == "ownership":
		err := s.own.QueryRow(ctx, `SELECT routing IS NOT NULL FROM {schema}.ownership`).Scan(&i.routed)
		if !errors.Is(err, pgx.ErrNoRows) {
			return err
		}
		i.Mendable.Add(precondition.OwnTables, true, "table "+s.Schema.Name+".ownership was emptied", mend)
		i.schemaRepairs = append(i.schemaRepairs, s.Schema.SQL(
			`INSERT INTO {schema}.ownership SELECT NULL, 0 WHERE NOT EXISTS (TABLE {schema}.ownership)`))
	}
	return nil
}

func (s *Shard) inspectFunctions(ctx context.Context, i *Integrity) error {
	var bodies map[string]string
	err := s.pool.QueryRow(ctx, `
		SELECT json_object_agg(proname, prosrc ORDER BY p.oid DESC),
		       coalesce(sum(d.xmin::text::bigint) FILTER (WHERE proname IN ('signal', 'skip')), 0)::text
		FROM pg_depend d JOIN pg_proc p ON p.oid = objid AND p.tableoid = classid
		WHERE refclassid = 'pg_namespace'::regclass AND refobjid = to_regnamespace($1)`,
		pg.Ident(s.Schema.Name)).Scan(&bodies, &i.now.Functions)
	if err != nil {
		return err
	}
	latest := map[string][]string{}
	for _, match := range functionStatement.FindAllStringSubmatch(strings.Join(migrations[:i.format], ""), -1) {
		latest[match[2]] = match
	}
	fenced := i.routed || bodies[fenceMarker] != ""
	for _, name := range lists.Keys(latest) {
		statement, body := latest[name][1], s.Schema.SQL(latest[name][3]+latest[name][4])
		if fenced && slices.Contains(fenceFunctions, name) ||
			slices.Equal(strings.Fields(bodies[name]), strings.Fields(body)) {
			continue
		}
		i.lost(precondition.OwnFunctions, true, "function "+s.Schema.Name+"."+name+" is missing or was replaced")
		i.schemaRepairs = append(i.schemaRepairs, s.Schema.SQL("CREATE OR REPLACE "+statement))
	}
	return nil
}
