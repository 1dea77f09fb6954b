package source

import (
	"strings"

	"github.com/shardstream/shardstream/internal/pg"
)

// ownerChecksMigration adds what package fence records beside the routing, and the functions that applications call.
// printed gives a key's text as the shard key's column prints it. Package fence replaces it once it knows that type.
const ownerChecksMigration = `
ALTER TABLE {schema}.ownership ADD COLUMN fence jsonb NOT NULL DEFAULT '{}';
CREATE FUNCTION {schema}.printed(key text) RETURNS text LANGUAGE sql IMMUTABLE AS 'SELECT key';
-- The trigger on a copy of a replicated reference table. Its argument is the shard that has the original.
CREATE FUNCTION {schema}.refuse_copy() RETURNS trigger LANGUAGE plpgsql
    SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting(btrim('{schema}', '"') || '.skip', true) = 'on'
       AND has_function_privilege(session_user, '{schema}.skip()', 'EXECUTE') THEN
        RETURN NULL;
    END IF;
    RAISE USING ERRCODE = 'SS421', SCHEMA = TG_TABLE_SCHEMA, TABLE = TG_TABLE_NAME,
        MESSAGE = format('NOT_OWNER: the key belongs to shard %s as of epoch 0', TG_ARGV[0]),
        DETAIL = format('{"owner":%s,"epoch":0}', to_json(TG_ARGV[0])),
        HINT = format('Table %I is a copy that shardstream maintains. Write to it on that shard.', TG_TABLE_NAME);
END $$;
CREATE SCHEMA IF NOT EXISTS {open};
GRANT USAGE ON SCHEMA {open} TO PUBLIC;
` + ownerChecks + `
CREATE OR REPLACE FUNCTION {open}.require_owner(key anyelement) RETURNS boolean LANGUAGE sql
    AS 'SELECT {open}.require_owner(key::pg_catalog.text)';
CREATE OR REPLACE FUNCTION {open}.owns(key anyelement) RETURNS boolean LANGUAGE sql STABLE
    AS 'SELECT {open}.owns(key::pg_catalog.text)';
-- Until the transaction ends, no key is handed to this shard or taken from it.
CREATE OR REPLACE FUNCTION {open}.hold_cutovers() RETURNS void LANGUAGE plpgsql
    SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('transaction_isolation') NOT IN ('read committed', 'read uncommitted') THEN
        RAISE feature_not_supported USING MESSAGE = 'hold_cutovers needs a READ COMMITTED transaction',
            HINT = 'At a stricter level, the snapshot could be older than a cutover that the call has waited for.';
    END IF;
    PERFORM pg_advisory_xact_lock_shared(hashtext(btrim('{schema}', '"')), 0);
END $$;
GRANT EXECUTE ON FUNCTION {open}.require_owner(text), {open}.require_owner(anyelement), {open}.owns(text),
    {open}.owns(anyelement), {open}.check_row(text), {open}.hold_cutovers() TO PUBLIC;
`

// ownerChecks are the applications' functions that call the fence's. Only the fence's triggers use check_row, whose
// key is a row's own text.
const ownerChecks = `
CREATE OR REPLACE FUNCTION {open}.require_owner(key text) RETURNS boolean LANGUAGE plpgsql
    SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF key IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'require_owner was given NULL, which no shard owns',
            HINT = 'Pass the shard key. A row that has none stays on its shard, and needs no check.';
    END IF;
    RETURN {schema}.require_owner({schema}.printed(key));
END $$;
CREATE OR REPLACE FUNCTION {open}.owns(key text) RETURNS boolean LANGUAGE plpgsql STABLE
    SECURITY DEFINER SET search_path = pg_catalog, pg_temp
    AS $$ BEGIN RETURN key IS NULL OR {schema}.owns({schema}.printed(key)); END $$;
CREATE OR REPLACE FUNCTION {open}.check_row(key text) RETURNS boolean LANGUAGE plpgsql
    SECURITY DEFINER SET search_path = pg_catalog, pg_temp
    AS $$ BEGIN RETURN {schema}.require_owner(key); END $$;
`

// OwnerChecksSQL returns the statements that make the applications' functions call those of the fence in a schema.
func (s *Shard) OwnerChecksSQL(fence pg.Schema) string {
	return strings.ReplaceAll(fence.SQL(ownerChecks), "{open}", pg.Ident(s.Schema.Open))
}
