// Package fence makes a shard refuse writes to the keys that it does not own. fence.go has the SQL functions that
// decide, placement.go compiles a placement into them, and triggers.go attaches them to the application's tables.
// holes.go finds what others have since broken.
//
// Since the placement is compiled into the functions, a key that is not moving costs a hash and no query or lock. A
// writer of a moving key takes a shared advisory lock on the key's unit, and then reads the unit's row. A cutover takes
// that lock exclusively. So it waits for the transactions that have written to the unit, and blocks no writer of any
// other key.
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
// from, and heir its shard under the one that the move leads to.
const (
	options = "#variable_conflict use_variable\n"
	locate  = options + `DECLARE
    digest bytea := sha256({utf8});
    owner text := {base};
    heir text := {next};
`
	inTransit = `(owner <> heir AND {shard} IN (owner, heir))`
	// The test of the epoch makes a snapshot from before this move find no row, even if it sees an earlier move's.
	unitRow = `FROM {schema}.units u
            WHERE u.source = owner AND u.destination = heir AND u.bucket = get_byte(digest, 31) % {buckets} ` +
		`AND u.epoch >= {move}`

	moving = locate + `BEGIN
    RETURN ` + inTransit + ` IS TRUE;
END`
	owns = locate + `BEGIN
    IF ` + inTransit + ` THEN
        RETURN coalesce((SELECT u.owned ` + unitRow + `), owner = {shard});
    END IF;
    RETURN owner IS NULL OR owner = {shard};
END`
	requireOwner = locate + `    owned boolean;
    epoch bigint;
BEGIN
    IF owner IS NULL OR owner = {shard} AND (heir IS NULL OR heir = owner) THEN
        RETURN true;
    END IF;
    IF current_setting({skip}, true) = 'on' THEN
        IF has_function_privilege(session_user, '{schema}.skip()', 'EXECUTE') THEN
            RETURN true;
        END IF;
    END IF;
    IF ` + inTransit + ` THEN
        PERFORM pg_advisory_xact_lock_shared({class}, ` +
		`hashtext(owner COLLATE "C" || '>' || heir || '/' || (get_byte(digest, 31) % {buckets})::text));
        IF current_setting('transaction_isolation') IN ('read committed', 'read uncommitted') THEN
            SELECT u.owned, u.epoch INTO owned, epoch ` + unitRow + `;
        ELSE
            -- The snapshot may be older than a cutover. Locking a row that has changed since fails.
            SELECT u.owned, u.epoch INTO owned, epoch ` + unitRow + ` FOR SHARE;
        END IF;
        IF owned THEN
            RETURN true;
        ELSIF owned IS NULL THEN
            RAISE serialization_failure ` +
		`USING MESSAGE = 'the key began to move after this transaction took its snapshot';
        ELSIF owner = {shard} THEN
            owner := heir;
        END IF;
    END IF;
    RAISE USING ERRCODE = '` + placement.NotOwnerState + `', ` +
		`MESSAGE = format('` + placement.NotOwnerFormat + `', owner, coalesce(epoch, {epoch})),
        HINT = 'Run the transaction again on that shard.';
END`
	refuseTruncate = `BEGIN
    IF {open} THEN
        RAISE object_in_use USING MESSAGE = 'cannot truncate a sharded table while a move is open', ` +
		`HINT = 'Finish or cancel the move first.';
    END IF;
    RETURN NULL;
END`
)

// function is one of the fence's. Its body has placeholders.
type function struct{ head, body string }

func (f function) name() string {
	name, _, _ := strings.Cut(f.head, "(")
	return name
}

var functions = []function{
	{"moving(key text) RETURNS boolean STABLE", moving},
	{"owns(key text) RETURNS boolean STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp", owns},
	{
		"require_owner(key text) RETURNS boolean SECURITY DEFINER SET search_path = pg_catalog, pg_temp",
		requireOwner,
	},
	{"refuse_truncate() RETURNS trigger", refuseTruncate},
	{"never_called() RETURNS trigger", "BEGIN RETURN NEW; END"},
}

// FunctionsSQL returns the statements that replace the fence's functions with those for a routing. Ownership of the
// moving units is not compiled in: the functions read it from the units table.
func FunctionsSQL(shard *source.Shard, routing placement.Routing) (string, error) {
	plain, decoding, err := compile(shard, routing)
	if err != nil {
		return "", err
	}
	create := func(bodies []string) string {
		var sql strings.Builder
		for i, f := range functions {
			fmt.Fprintf(&sql, "CREATE OR REPLACE FUNCTION %s.%s LANGUAGE plpgsql AS %s;\n",
				pg.Ident(shard.Schema.Name), f.head, pg.Literal(bodies[i]))
		}
		return sql.String()
	}
	return "DO " + pg.Literal(fmt.Sprintf("BEGIN IF getdatabaseencoding() = 'UTF8' THEN\n%sELSE\n%sEND IF; END",
		create(plain), create(decoding))) + ";\n", nil
}

// compile returns each function's body in two forms. A key is placed by its published text. The plain form is for a
// database in UTF-8, where that is the key itself. The decoding form also places a key that Postgres cannot convert.
func compile(shard *source.Shard, routing placement.Routing) (plain, decoding []string, err error) {
	fillPlain, err := filler(shard, routing, "convert_to(key, 'UTF8')")
	if err != nil {
		return nil, nil, err
	}
	fillDecoding, err := filler(shard, routing, "decoded")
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

// filler fills in the placeholders of the functions' bodies. utf8 is an expression for the key's bytes in UTF-8.
func filler(shard *source.Shard, routing placement.Routing, utf8 string) (*strings.Replacer, error) {
	base, err := ownerSQL(routing.Spec, routing.Shards, utf8)
	next, buckets, id := "NULL", 1, int64(0)
	if move := routing.Move; move != nil && err == nil {
		buckets, id = move.Buckets, move.ID
		next, err = ownerSQL(&move.Spec, move.Shards, utf8)
	}
	if err != nil {
		return nil, err
	}
	// One pass, so that a key which looks like a placeholder stays as it is.
	return strings.NewReplacer(
		"{utf8}", utf8, "{base}", base, "{next}", next, "{buckets}", strconv.Itoa(buckets),
		"{shard}", literal(shard.Name), "{schema}", pg.Ident(shard.Schema.Name),
		"{skip}", literal(shard.Schema.Name+".skip"), "{class}", lockClass(shard),
		"{epoch}", strconv.FormatInt(routing.Epoch, 10), "{move}", strconv.FormatInt(id, 10),
		"{open}", strconv.FormatBool(routing.Move != nil)), nil
}

func lockClass(shard *source.Shard) string { return "hashtext(" + literal(shard.Schema.Name) + ")" }

func lockKey(unit placement.Unit) string { return "hashtext(" + literal(unit.String()) + ")" }

// LockSQL returns the statement that waits for the transactions which have written to a unit, and then blocks the
// unit's writers until its own transaction ends.
func LockSQL(shard *source.Shard, unit placement.Unit) string {
	return fmt.Sprintf("SELECT pg_advisory_xact_lock(%s, %s)", lockClass(shard), lockKey(unit))
}

// HoldersSQL returns a query for the names of the transactions that LockSQL would wait for.
func HoldersSQL(shard *source.Shard, unit placement.Unit) string {
	return fmt.Sprintf(`%s AND locktype = 'advisory' AND classid = %s::oid AND objid = %s::oid AND objsubid = 2`,
		lockersSQL, lockClass(shard), lockKey(unit))
}

const lockersSQL = `
	SELECT DISTINCT concat(coalesce('process ' || pid, 'a prepared transaction'), ' (', virtualtransaction, ')')
	FROM pg_locks WHERE granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`
