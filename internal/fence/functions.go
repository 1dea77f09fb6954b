package fence

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
)

// The bodies of the fence's functions. In them, owner is the key's shard under the placement that the move started
// from, and heir its shard under the one that the move leads to. lost is set if the key is this shard's, but the shard
// has been restored to before it got the key's rows.
const (
	options = "#variable_conflict use_variable\n"
	locate  = options + `DECLARE
    digest bytea := sha256({utf8});
    owner text := {base};
    heir text := {next};
    lost boolean := {lost};
`
	inTransit = `(owner <> heir AND {shard} IN (owner, heir))`
	bucket    = `get_byte(digest, 31) % {buckets}`
	// The test of the epoch makes a snapshot from before this move find no row, even if it sees an earlier move's.
	unitRow = `FROM {schema}.units u
            WHERE u.source = owner AND u.destination = heir AND u.bucket = ` + bucket + ` AND u.epoch >= {move}`

	moving = locate + `BEGIN
    RETURN ` + inTransit + ` IS TRUE;
END`
	owns = locate + `BEGIN
    IF ` + inTransit + ` AND NOT lost THEN
        RETURN coalesce((SELECT u.owned ` + unitRow + `), owner = {shard});
    END IF;
    RETURN owner IS NULL OR owner = {shard} AND NOT lost;
END`
	requireOwner = locate + `    owned boolean;
    epoch bigint;
BEGIN
    IF owner IS NULL OR owner = {shard} AND (heir IS NULL OR heir = owner) AND NOT lost THEN
        RETURN true;
    END IF;
    IF current_setting({skip}, true) = 'on' THEN
        IF has_function_privilege(session_user, '{schema}.skip()', 'EXECUTE') THEN
            RETURN true;
        END IF;
    END IF;
    IF lost THEN
        RAISE USING ERRCODE = '` + placement.NotOwnerState + `',
            MESSAGE = 'NOT_OWNER: the key belongs to no shard as of epoch {epoch}',
            DETAIL = '{"owner":null,"epoch":{epoch}}',
            HINT = 'This shard was restored to before it got the rows of the key. See shardstream status.';
    ELSIF ` + inTransit + ` THEN
        PERFORM pg_advisory_xact_lock_shared({class},
            hashtext(owner COLLATE "C" || '>' || heir || '/' || (` + bucket + `)::text));
        IF current_setting('transaction_isolation') IN ('read committed', 'read uncommitted')
           OR current_setting('transaction_read_only') = 'on' THEN
            -- A transaction that only reads sees the rows that belong with this answer.
            SELECT u.owned, u.epoch INTO owned, epoch ` + unitRow + `;
        ELSE
            -- The snapshot may be older than a cutover. Locking a row that has changed since fails.
            SELECT u.owned, u.epoch INTO owned, epoch ` + unitRow + ` FOR SHARE;
        END IF;
        IF owned THEN
            RETURN true;
        ELSIF owned IS NULL THEN
            RAISE serialization_failure
                USING MESSAGE = 'the key began to move after this transaction took its snapshot';
        ELSIF owner = {shard} THEN
            owner := heir;
        ELSIF current_setting('transaction_read_only') = 'on' AND (
            SELECT o.routing #> '{move,reads}' FROM {schema}.ownership o
        ) @> jsonb_build_array(jsonb_build_object('from', owner, 'to', heir, 'bucket', ` + bucket + `)) THEN
            RETURN true;
        END IF;
    END IF;
    epoch := coalesce(epoch, {epoch});
    RAISE USING ERRCODE = '` + placement.NotOwnerState + `',
        MESSAGE = format('` + placement.NotOwnerFormat + `', owner, epoch),
        DETAIL = format('{"owner":%s,"epoch":%s}', to_json(owner), epoch),
        HINT = 'Run the transaction again on that shard.';
END`
	refuseTruncate = `BEGIN
    IF {open} THEN
        RAISE object_in_use USING MESSAGE = 'cannot truncate a sharded table while a move is open',
            HINT = 'Finish or cancel the move first.';
    END IF;
    RETURN NULL;
END`
)

// The triggers' conditions take a row's key before and after a write, and either raise an error or are false. They run
// for every row that the application writes. So they decide the usual case by themselves, without the change of role
// and of search path that require_owner needs.
const (
	refuses = `DECLARE
    key pg_catalog.text := pg_catalog.concat(before);
BEGIN
    IF ({stays} AND key COLLATE "C" = pg_catalog.concat(after)) THEN
        RETURN false;
    END IF;
    -- A move's copy, which require_owner would let through at several times the cost.
    IF pg_catalog.current_setting('session_replication_role') = 'replica'
       AND pg_catalog.current_setting({skip}, true) = 'on' THEN
        IF pg_catalog.has_function_privilege(session_user, '{schema}.skip()'::pg_catalog.regprocedure, 'EXECUTE') THEN
            RETURN false;
        END IF;
    END IF;
    RETURN pg_catalog.num_nulls(before) = 0 AND NOT {app}.check_row(key)
        OR pg_catalog.num_nulls(after) = 0
           AND (pg_catalog.num_nulls(before) = 1 OR key COLLATE "C" <> pg_catalog.concat(after))
           AND NOT {app}.check_row(pg_catalog.concat(after));
END`
	refusesInteger = `BEGIN
IF before = after AND {small} THEN
    RETURN false;
END IF;
` + refuses + `;
END`
)

// function is one of the fence's. Its body has placeholders.
type function struct{ head, body string }

func (f function) name() string {
	name, _, _ := strings.Cut(f.head, "(")
	return name
}

const asOwner = " SECURITY DEFINER SET search_path = pg_catalog, pg_temp"

var functions = []function{
	{"moving(key text) RETURNS boolean STABLE", moving},
	{"owns(key text) RETURNS boolean STABLE" + asOwner, owns},
	{"require_owner(key text) RETURNS boolean" + asOwner, requireOwner},
	{"printed(key text) RETURNS text STABLE", "BEGIN RETURN {printed}; END"},
	{"refuses(before anyelement, after anyelement) RETURNS boolean", refuses},
	{"refuses_integer(before anyelement, after anyelement) RETURNS boolean", refusesInteger},
	{"refuse_truncate() RETURNS trigger", refuseTruncate},
	{"never_called() RETURNS trigger", "BEGIN RETURN NEW; END"},
}

// rule is all that is compiled into a shard's functions. Ownership of the moving units is not: the functions read it
// from the units table.
type rule struct {
	shard *source.Shard
	// schema holds the functions, and the tables that they read.
	schema  pg.Schema
	routing placement.Routing
	record
}

// functionsSQL returns the PL/pgSQL statements that replace the fence's functions.
func (r rule) functionsSQL() (string, error) {
	plain, decoding, err := r.compile()
	if err != nil {
		return "", err
	}
	create := func(bodies []string) string {
		var sql strings.Builder
		for i, f := range functions {
			fmt.Fprintf(&sql, "CREATE OR REPLACE FUNCTION %s.%s LANGUAGE plpgsql AS %s;\n",
				pg.Ident(r.schema.Name), f.head, pg.Literal(bodies[i]))
		}
		return sql.String()
	}
	// Default privileges may keep new functions from other roles, whose writes would then all fail.
	const grant = "GRANT EXECUTE ON FUNCTION {schema}.refuses, {schema}.refuses_integer TO PUBLIC;\n"
	return fmt.Sprintf("IF getdatabaseencoding() = 'UTF8' THEN\n%sELSE\n%sEND IF;\n%s",
		create(plain), create(decoding), r.schema.SQL(grant)), nil
}

// compile returns each function's body in two forms. A key is placed by its published text. The plain form is for a
// database in UTF-8, where that is the key itself. The decoding form also places a key that Postgres cannot convert.
func (r rule) compile() (plain, decoding []string, err error) {
	const utf8 = "pg_catalog.convert_to(key, 'UTF8')"
	stays, small, err := r.staysSQL(utf8)
	if err != nil {
		return nil, nil, err
	}
	fillPlain, err := r.filler(utf8, stays, small)
	if err != nil {
		return nil, nil, err
	}
	fillDecoding, err := r.filler("decoded", "false", small)
	if err != nil {
		return nil, nil, err
	}
	for _, f := range functions {
		body := f.body
		if block, takesKey := strings.CutPrefix(body, options); takesKey {
			body = options + "DECLARE\n    decoded bytea;\nBEGIN\n" +
				pg.DecodeBlock("decoded", "key") + block + ";\nEND"
		}
		plain, decoding = append(plain, fillPlain.Replace(f.body)), append(decoding, fillDecoding.Replace(body))
	}
	return plain, decoding, nil
}

// filler fills in the placeholders of the functions' bodies. utf8 is an expression for the key's bytes in UTF-8. stays
// and small are the results of staysSQL.
func (r rule) filler(utf8, stays, small string) (*strings.Replacer, error) {
	base, err := ownerSQL(r.routing.Spec, r.routing.Shards, utf8, "digest")
	next, lost, buckets, id, epoch := "NULL", "false", 1, int64(0), r.routing.Epoch
	if move := r.routing.Move; move != nil && err == nil {
		// The routing's epoch rises during a move, and the functions stay as they are.
		buckets, id, epoch = move.Buckets, move.ID, move.ID
		next, err = ownerSQL(&move.Spec, move.Shards, utf8, "digest")
	}
	if r.Held != nil && err == nil {
		lost, err = ownerSQL(r.Held.Spec, r.Held.Shards, utf8, "digest")
		lost = fmt.Sprintf("(owner = %s AND %s <> %[1]s) IS TRUE", literal(r.shard.Name), lost)
	}
	if err != nil {
		return nil, err
	}
	// One pass, so that a key which looks like a placeholder stays as it is.
	return strings.NewReplacer(
		"{utf8}", utf8, "{base}", base, "{next}", next, "{lost}", lost, "{buckets}", strconv.Itoa(buckets),
		"{stays}", stays, "{small}", small, "{printed}", r.Key.printSQL(),
		"{shard}", literal(r.shard.Name), "{schema}", pg.Ident(r.schema.Name), "{app}", pg.Ident(r.shard.Schema.Open),
		"{skip}", literal(r.shard.Schema.Name+".skip"), "{class}", lockClass(r.shard),
		"{epoch}", strconv.FormatInt(epoch, 10), "{move}", strconv.FormatInt(id, 10),
		"{open}", strconv.FormatBool(r.routing.Move != nil)), nil
}
