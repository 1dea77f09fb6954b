-- Gives child tables the shard key while the application runs.
-- Run it with psql, as the tables' owner, on a direct connection and outside a transaction.
-- If it is interrupted, run it again.
\set ON_ERROR_STOP on
SET client_encoding = 'UTF8';
SET client_min_messages = warning;
SET standard_conforming_strings = on;
SET default_transaction_isolation = 'read committed';
SET statement_timeout = 0;
SET lock_timeout = 0;
SET row_security = off;
{{- range .Steps}}{{if .Table.Reacts}}
-- Triggers are suspended for a backfill, which takes GRANT SET ON PARAMETER session_replication_role.
SET session_replication_role = origin;
{{- break}}{{end}}{{end}}

-- Commits some statements. They wait only 100 ms at a time for a lock, since the application queues behind them.
CREATE OR REPLACE PROCEDURE pg_temp.briefly(tables text[], statements text) LANGUAGE plpgsql AS $$
BEGIN
    FOR attempt IN 1..2147483647 LOOP
        IF cardinality(tables) > 0 THEN
            -- This lock holds up no read or write, and makes autovacuum give way.
            EXECUTE format('LOCK TABLE %s IN SHARE UPDATE EXCLUSIVE MODE', array_to_string(tables, ', '));
        END IF;
        BEGIN
            SET LOCAL lock_timeout = '100ms';
            EXECUTE statements;
            EXIT;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            IF attempt % 10 = 3 THEN
                RAISE WARNING 'waiting for a long transaction to end: see pg_stat_activity';
            END IF;
        END;
        COMMIT;
        PERFORM pg_sleep(least(0.1 * attempt, 2));
    END LOOP;
    COMMIT;
END $$;

-- The table itself, or its partitions.
CREATE OR REPLACE FUNCTION pg_temp.leaves(root regclass) RETURNS regclass[] LANGUAGE sql AS $$
    SELECT array(SELECT oid::regclass FROM pg_class
                 WHERE relkind = 'r' AND (oid = root OR oid IN (SELECT relid FROM pg_partition_tree(root))))
$$;

-- Updates the rows in batches of 16 pages. Rows that are written meanwhile are filled by the trigger.
CREATE OR REPLACE PROCEDURE pg_temp.backfill(root regclass, change text) LANGUAGE plpgsql AS $$
DECLARE
    leaf regclass;
BEGIN
    FOREACH leaf IN ARRAY pg_temp.leaves(root) LOOP
        FOR page IN 0..pg_relation_size(leaf) / current_setting('block_size')::int BY 16 LOOP
            CALL pg_temp.briefly('{}', format('UPDATE ONLY %s c %s AND c.ctid >= %L AND c.ctid < %L',
                leaf, change, format('(%s,0)', page), format('(%s,0)', page + 16)));
        END LOOP;
    END LOOP;
END $$;

-- The statements that are still needed for an index. A partitioned table's index takes over those of its partitions.
CREATE OR REPLACE FUNCTION pg_temp.indexing(root regclass, key name, kind text, columns text)
RETURNS SETOF text LANGUAGE sql AS $$
    WITH present AS (
        SELECT indrelid, indexrelid, indisvalid FROM pg_index
        JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0] WHERE attname = key AND indpred IS NULL)
    SELECT statement FROM (
        SELECT 1, format('DROP INDEX CONCURRENTLY %s', indexrelid::regclass) FROM present
        WHERE indrelid = ANY (pg_temp.leaves(root)) AND NOT indisvalid
        UNION ALL
        SELECT 2, format('CREATE %s CONCURRENTLY ON %s (%s)', kind, leaf, columns)
        FROM unnest(pg_temp.leaves(root)) leaf WHERE leaf NOT IN (SELECT indrelid FROM present WHERE indisvalid)
        UNION ALL
        SELECT 3, format('CALL pg_temp.briefly(ARRAY[%L], %L)',
                         root, format('CREATE %s ON %s (%s)', kind, root, columns))
        FROM pg_partitioned_table WHERE partrelid = root AND root NOT IN (SELECT indrelid FROM present)
    ) statements(stage, statement) ORDER BY stage
$$;
{{range $step := .Steps}}{{$table := .Table.SQL}}{{$key := .Key.SQL}}

-- ==== {{comment .Title}} ====

-- 1. Add the column, and keep it filled for an application that does not know it yet.
CREATE OR REPLACE FUNCTION {{.Function "fill_key"}}() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS {{$.Function}}
BEGIN
    IF TG_OP = 'UPDATE' AND NEW.{{$key}} IS NOT NULL AND {{.References "NEW"}} = {{.References "OLD"}} THEN
        RETURN NEW;
    END IF;
{{- range .Links}}
    PERFORM FROM {{.ParentSQL}} p WHERE {{.Join "p" "NEW"}} FOR KEY SHARE;
{{- if .Required}}
    IF NOT FOUND AND ROW({{.Columns "NEW"}}) IS NOT NULL THEN
        RAISE foreign_key_violation USING SCHEMA = TG_TABLE_SCHEMA, TABLE = TG_TABLE_NAME,
            CONSTRAINT = {{literal .Name}},
            MESSAGE = format('insert or update on table "%s" violates foreign key constraint "%s"',
                TG_TABLE_NAME, {{literal .Name}});
    END IF;
{{- end}}
{{- end}}
    NEW.{{$key}} := coalesce({{.KeyOf "NEW"}}, NEW.{{$key}});
    RETURN NEW;
END {{$.Function}};
{{range $i, $link := .Links}}
-- Rows follow a parent that changes tenant. The lock waits for those that are being added.
CREATE OR REPLACE FUNCTION {{$step.Function "pass_key_" $i}}() RETURNS trigger LANGUAGE plpgsql AS {{$.Function}}
BEGIN
    PERFORM FROM {{.ParentSQL}} p WHERE {{.SameParent "p" "NEW"}} FOR UPDATE;
    UPDATE {{$table}} c SET {{$key}} = {{$step.KeyOf "c"}}
    WHERE {{.Join "NEW" "c"}};
    RETURN NULL;
END {{$.Function}};
{{end}}
{{- if .Deferrable}}
-- A row that came before its parent is touched at the commit, which fills it.
CREATE OR REPLACE FUNCTION {{.Function "fill_key_late"}}() RETURNS trigger LANGUAGE plpgsql AS {{$.Function}}
BEGIN
{{- range .Links}}
    UPDATE {{$table}} c SET {{$key}} = NULL WHERE c.{{$key}} IS NULL AND {{.Siblings "c" "NEW"}};
{{- end}}
    RETURN NULL;
END {{$.Function}};
{{end}}
CALL pg_temp.briefly({{.Locked}}, {{$.SQL}}
{{- range $i, $link := .Links}}
    CREATE OR REPLACE TRIGGER {{$step.Named "pass_key_" $i}} AFTER UPDATE ON {{.ParentSQL}} FOR EACH ROW
        WHEN (OLD.{{.ParentKey}}::text IS DISTINCT FROM NEW.{{.ParentKey}}::text)
        EXECUTE FUNCTION {{$step.Function "pass_key_" $i}}();
{{- end}}
    ALTER TABLE {{$table}} ADD COLUMN IF NOT EXISTS {{$key}} {{.Key.Type}};
    CREATE OR REPLACE TRIGGER {{fillTrigger}} BEFORE INSERT OR UPDATE ON {{$table}} FOR EACH ROW
        EXECUTE FUNCTION {{.Function "fill_key"}}();
{{- if .Deferrable}}
    DROP TRIGGER IF EXISTS {{fillTrigger}}_late ON {{$table}};
    CREATE CONSTRAINT TRIGGER {{fillTrigger}}_late AFTER INSERT OR UPDATE OF {{.ReferringColumns}} ON {{$table}}
        DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.{{$key}} IS NULL AND ({{.HasParent "NEW"}}))
        EXECUTE FUNCTION {{.Function "fill_key_late"}}();
{{- end}}
{{$.SQL}});

-- 2. Backfill the rows that are there.
{{- if .Table.Reacts}}
SET session_replication_role = replica;
{{- end}}
CALL pg_temp.backfill({{literal $table}}, {{$.SQL}}
    SET {{$key}} = {{.KeyOf "c"}}
    WHERE c.{{$key}} IS NULL{{if not .Key.NotNull}} AND {{.KeyOf "c"}} IS NOT NULL{{end}}
{{$.SQL}});
{{- if .Table.Reacts}}
SET session_replication_role = origin;
{{- end}}
{{if .Key.NotNull}}
-- 3. Validating a check holds up no write, and spares SET NOT NULL its scan.
CALL pg_temp.briefly(ARRAY[{{literal $table}}], {{$.SQL}}
    ALTER TABLE {{$table}} DROP CONSTRAINT IF EXISTS shard_key_is_filled;
    ALTER TABLE {{$table}} ADD CONSTRAINT shard_key_is_filled CHECK ({{$key}} IS NOT NULL) NOT VALID;
{{$.SQL}});
ALTER TABLE {{$table}} VALIDATE CONSTRAINT shard_key_is_filled;
CALL pg_temp.briefly(ARRAY[{{literal $table}}], {{$.SQL}}
    ALTER TABLE {{$table}} ALTER COLUMN {{$key}} SET NOT NULL;
    ALTER TABLE {{$table}} DROP CONSTRAINT shard_key_is_filled;
{{$.SQL}});
{{else}}
-- 3. The column stays nullable, since a row can be without a parent.
{{end}}
-- 4. CREATE INDEX CONCURRENTLY, by which a move finds a tenant's rows.
SELECT pg_temp.indexing({{literal $table}}, {{literal .Key.Name}},
    '{{if .Unique}}UNIQUE {{end}}INDEX', {{literal .Index}}) \gexec
ANALYZE {{$table}} ({{$key}});
{{- end}}
