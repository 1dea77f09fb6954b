package newshard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
)

// adapt takes the pipeline's triggers out of the dump, and lets a role that is no superuser restore the rest.
func (n *initializer) adapt(ctx context.Context, sections ...*[]statement) error {
	triggers, err := pg.Column[string](ctx, n.sessions[n.From], `
		SELECT name::text FROM (
			SELECT tgname, tgfoid FROM pg_trigger UNION SELECT evtname, evtfoid FROM pg_event_trigger) t(name, function)
		JOIN pg_proc p ON p.oid = function JOIN pg_namespace n ON n.oid = pronamespace
		WHERE starts_with(nspname, 'shardstream_')`)
	if err != nil {
		return blame.On("shard "+n.From, err)
	}
	var roles []*token
	for _, section := range sections {
		*section = slices.DeleteFunc(*section, func(s statement) bool {
			// An older server lacks that setting. Only a superuser owns an extension, which brings its own comment.
			return s.concernsTrigger(triggers) || s.starts("SET transaction_timeout", "COMMENT ON EXTENSION")
		})
		*section = ownersLate(*section)
		roles = append(roles, lists.FlatMap(*section, statement.roles)...)
	}
	return n.matchRoles(ctx, roles)
}

func (s statement) concernsTrigger(names []string) bool {
	at := s.after("TRIGGER")
	if at == 0 || at == len(s) {
		return false
	}
	name, _ := s[at].name()
	return slices.Contains(names, name)
}

// ownersLate moves the changes of owner to just after the grants on schemas, which come first among a dump's grants.
// Only a superuser can give an object to a role that may not yet create it in its schema.
func ownersLate(statements []statement) (ordered []statement) {
	var held []statement
	for _, s := range statements {
		switch {
		case s.after("OWNER TO") > 0 && !s.starts("ALTER SCHEMA"):
			held = append(held, s)
			continue
		case s.starts("GRANT", "REVOKE", "SET SESSION") && s.after("ON SCHEMA") == 0:
			ordered, held = append(ordered, held...), nil
		}
		ordered = append(ordered, s)
	}
	return append(ordered, held...)
}

// roles returns the tokens that name a role.
func (s statement) roles() (roles []*token) {
	if !s.starts("ALTER", "GRANT", "REVOKE", "CREATE POLICY", "CREATE USER MAPPING", "SET SESSION") {
		return nil
	}
	inList := false
	for i, t := range s {
		switch _, isName := t.name(); {
		case isName && inList:
			roles = append(roles, &s[i])
		case t.text != "," && t.text != "PUBLIC":
			inList = !t.nested && slices.Contains([]string{"TO", "FROM", "ROLE", "AUTHORIZATION"}, t.text) ||
				s.hasAt(max(0, i-2), "USER MAPPING FOR") && t.text == "FOR"
		}
	}
	return roles
}

// matchRoles fails if the new shard's server lacks a role. The old shard's login is an exception: where the new shard's
// login cannot act as that role, it takes its place.
func (n *initializer) matchRoles(ctx context.Context, roles []*token) error {
	oldLogin, err := pg.Value[string](ctx, n.sessions[n.From], `SELECT current_user::text`)
	if err != nil {
		return blame.On("shard "+n.From, err)
	}
	server, err := pg.One[struct {
		Login string
		// Roles is true for those that the login can act as.
		Roles map[string]bool
	}](ctx, n.sessions[n.New],
		`SELECT current_user::text, json_object_agg(rolname, pg_has_role(oid, 'USAGE')) FROM pg_roles`)
	if err != nil {
		return blame.On("shard "+n.New, err)
	}
	var missing []string
	for _, role := range roles {
		name, _ := role.name()
		switch mayActAs, exists := server.Roles[name]; {
		case name == oldLogin && !mayActAs:
			role.text = pg.Ident(server.Login)
			n.note("What role %s owns and may do on %s, role %s does on %s.", oldLogin, n.From, server.Login, n.New)
		case !exists:
			missing = lists.AppendNew(missing, role.text)
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("the server of shard %s lacks roles that own or may use objects of %s: CREATE ROLE %s; "+
			"`pg_dumpall --roles-only` prints their attributes and memberships",
			n.New, n.From, strings.Join(missing, "; CREATE ROLE "))
	}
	return nil
}

// unprivileged rewrites the statements that need a superuser or an untouched database, and has the same effect.
func (s statement) unprivileged() string {
	for start, replacement := range map[string]string{
		"CREATE SCHEMA":               "CREATE SCHEMA IF NOT EXISTS",
		"SET SESSION AUTHORIZATION":   "SET ROLE",
		"RESET SESSION AUTHORIZATION": "RESET ROLE",
	} {
		if s.starts(start) {
			return strings.Replace(s.String(), start, replacement, 1)
		}
	}
	return s.String()
}

func (n *initializer) restore(ctx context.Context, statements []statement) error {
	for i, s := range statements {
		n.report("creating the schema on "+n.New, float64(i)/float64(len(statements)))
		if err := n.sessions[n.New].PgConn().Exec(ctx, s.unprivileged()).Close(); err != nil {
			// Later lines may hold a secret, such as a foreign server's password.
			firstLine, _, _ := strings.Cut(s.String(), "\n")
			return fmt.Errorf("shard %s: %.200s: %w%s", n.New, firstLine, err, n.fixFor(s, err))
		}
	}
	return nil
}

func (n *initializer) fixFor(s statement, err error) string {
	answer, answered := errors.AsType[*pgconn.PgError](err)
	switch {
	case !answered:
		return ""
	case s.starts("CREATE EXTENSION"):
		return ": install it on that server, and have a superuser run this statement in the new database first"
	case answer.Code == pg.InsufficientPrivilege:
		return ": make the role in its URL the database's owner and a member of the objects' owners, " +
			"or put a superuser in the URL for this command"
	case answer.Code == pg.UndefinedSchema && strings.Contains(answer.Message, "shardstream_"):
		return ": this object uses another pipeline's functions, so set that one up on the new shard first"
	case s.after("FOREIGN KEY") > 0:
		return ": a reference table can only refer to other reference tables"
	case answer.Hint != "":
		return ": " + answer.Hint
	}
	return ""
}

// createOwnerChecks takes the first step of setup early, if the application's schema calls the pipeline's functions,
// as a view over owns does.
func (n *initializer) createOwnerChecks(ctx context.Context, statements []statement) error {
	shard := n.Shards[n.New]
	if !slices.ContainsFunc(slices.Concat(statements...), func(t token) bool {
		return t.text == pg.Ident(shard.Schema.Open)
	}) {
		return nil
	}
	version, err := shard.Schema.Version(ctx, shard)
	if err == nil && version == 0 {
		err = pg.Exec(ctx, n.sessions[n.New], shard.Schema.Create()+"\n"+shard.RegisterSQL())
	}
	return blame.On("shard "+n.New, err)
}

// resetIdentities undoes the replica identities that the pipeline set on the old shard. Setup sets them again, and
// records what teardown is to put back.
func (n *initializer) resetIdentities(ctx context.Context) error {
	statements, err := n.Shards[n.From].OriginalIdentitiesSQL(ctx)
	if err != nil || len(statements) == 0 {
		return blame.On("shard "+n.From, err)
	}
	return blame.On("shard "+n.New, pg.Exec(ctx, n.sessions[n.New], strings.Join(statements, ";\n")))
}
