package source

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
)

// identityMigration adds the record of replica identities, and the two functions that guard DDL on the application's
// tables. A regclass, unlike an OID, survives a dump and restore.
const identityMigration = `
CREATE TABLE {schema}.replica_identities (leaf regclass PRIMARY KEY, found text NOT NULL, needed text NOT NULL);
-- The first release gave each table FULL, and did not record what it found.
INSERT INTO {schema}.replica_identities SELECT DISTINCT c.oid, '', 'FULL' FROM pg_publication_tables
    JOIN pg_namespace n ON nspname = schemaname JOIN pg_class c ON relnamespace = n.oid AND relname = tablename
    WHERE pubname = (SELECT nspname FROM pg_namespace WHERE oid = '{schema}'::regnamespace)
      AND schemaname <> pubname AND relreplident = 'f';
-- For other pipelines on the same tables.
CREATE SCHEMA IF NOT EXISTS {open};
CREATE OR REPLACE FUNCTION {open}.replica_identities() RETURNS json LANGUAGE plpgsql
    SECURITY DEFINER SET search_path = pg_catalog, pg_temp
    AS $$ BEGIN RETURN (SELECT json_object_agg(leaf::oid, r) FROM {schema}.replica_identities r); END $$;
GRANT EXECUTE ON FUNCTION {open}.replica_identities() TO PUBLIC;
-- Waits, without joining the lock's queue, for the transactions that use a table now. Fails if one is long.
CREATE FUNCTION {schema}.await_users(t regclass, readers boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    tree oid[] := t::oid || array(SELECT relid::oid FROM pg_partition_tree(t) WHERE NOT readers);
    users text[];
    holder integer;
BEGIN
    FOR attempt IN 0..10 LOOP
        SELECT array_agg(virtualtransaction), min(pid) INTO users, holder FROM pg_locks
        WHERE relation = ANY (tree) AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
          AND pid IS DISTINCT FROM pg_backend_pid() AND mode <> 'SIReadLock'
          AND (readers OR mode NOT IN ('AccessShareLock', 'RowShareLock'))
          AND (attempt = 0 OR virtualtransaction = ANY (users));
        IF users IS NULL THEN
            RETURN;
        END IF;
        EXIT WHEN EXISTS (SELECT FROM pg_stat_get_activity(holder)
                          WHERE pid = holder AND xact_start < now() - '1s'::interval);
        PERFORM pg_sleep(0.025);
    END LOOP;
    RAISE lock_not_available
        USING MESSAGE = format('%s is in use by %s', t, coalesce('process ' || holder, 'a prepared transaction'));
END $$;
-- Fails if Postgres would refuse updates or deletes of a table for the sake of a publication. It writes nothing.
CREATE FUNCTION {schema}.require_writable(t regclass) RETURNS void LANGUAGE plpgsql AS $$
DECLARE leaf regclass;
BEGIN
    FOR leaf IN SELECT t WHERE pg_partition_root(t) IS NULL
                UNION SELECT relid FROM pg_partition_tree(t) WHERE isleaf LOOP
        BEGIN
            EXECUTE format('EXPLAIN DELETE FROM ONLY %s WHERE false', leaf);
            EXECUTE format('EXPLAIN UPDATE ONLY %s SET %I = DEFAULT WHERE false', leaf,
                (SELECT min(attname::text) FROM pg_attribute
                 WHERE attrelid = leaf AND attnum > 0 AND NOT attisdropped));
            RAISE 'roll back, to release the locks';
        EXCEPTION
            WHEN invalid_column_reference OR object_not_in_prerequisite_state OR lock_not_available THEN RAISE;
            WHEN OTHERS THEN NULL;
        END;
    END LOOP;
END $$;
`

// identityRecord is what a pipeline has stored of a leaf. Both fields are written as in ALTER TABLE.
type identityRecord struct {
	// Found is the identity to put back, or "" if that is unknown.
	Found string `json:"found"`
	// Needed is the one that the leaf would have if there were no other pipeline.
	Needed string `json:"needed"`
}

// recordSQL stores the plans' records.
func (s *Shard) recordSQL(plans ...identityPlan) string {
	rows := lists.Join(plans, ", ", func(p identityPlan) string {
		return "(" + pg.Literals([]string{p.Name, p.next.Found, p.next.Needed}, ", ") + ")"
	})
	return s.Schema.SQL("INSERT INTO {schema}.replica_identities VALUES ") + rows +
		" ON CONFLICT (leaf) DO UPDATE SET found = excluded.found, needed = excluded.needed"
}

// alterIdentitySQL sets a plan's identity, in one transaction with the statement that updates its record.
func (s *Shard) alterIdentitySQL(p identityPlan, record string) string {
	return s.guardedSQL(p.Name, true, "ALTER TABLE "+p.Name+" REPLICA IDENTITY "+p.chosen+"; "+record)
}

// identitySQL lists the statements that carry out the plans, and keep their records.
func (s *Shard) identitySQL(plans []identityPlan) (statements []string) {
	for _, p := range lists.Filter(plans, identityPlan.alters) {
		statements = append(statements, s.alterIdentitySQL(p, s.recordSQL(p)))
	}
	if rest := lists.Filter(plans, func(p identityPlan) bool { return p.records() && !p.alters() }); len(rest) > 0 {
		statements = append(statements, s.recordSQL(rest...))
	}
	return statements
}

// releaseSQL lists the statements that carry out plans from planRelease, and delete their records and those of gone.
func (s *Shard) releaseSQL(plans []identityPlan, gone []uint32) (statements []string) {
	forget := func(oids ...uint32) string {
		return s.Schema.SQL("DELETE FROM {schema}.replica_identities WHERE leaf::oid IN (") +
			lists.Join(oids, ", ", func(oid uint32) string { return fmt.Sprint(oid) }) + ")"
	}
	for _, p := range plans {
		if p.alters() {
			statements = append(statements, s.alterIdentitySQL(p, forget(p.OID)))
		} else if p.record != nil {
			gone = append(gone, p.OID)
		}
	}
	if len(gone) > 0 {
		statements = append(statements, forget(gone...))
	}
	return statements
}

// planReleases plans the release of each leaf that has a record or was captured, and that is not among the kept shapes.
// gone lists the records whose leaves no longer exist.
func (s *Shard) planReleases(
	ctx context.Context, tracked map[string]Tracked, kept map[string]*Shape,
) (plans []identityPlan, gone []uint32, err error) {
	records, err := s.identityRecords(ctx)
	if err != nil {
		return nil, nil, err
	}
	released := lists.Set(lists.Keys(records))
	for _, t := range tracked {
		if t.Shape != nil && t.Shape.Published != 0 {
			maps.Copy(released, lists.Set(LeafOIDs(t.Shape)))
		}
	}
	for _, oid := range LeafOIDs(slices.Collect(maps.Values(kept))...) {
		delete(released, oid)
	}
	if len(released) == 0 {
		return nil, nil, nil
	}
	oids := lists.Keys(released)
	leaves, err := s.inspectIdentities(ctx, oids)
	for _, oid := range oids {
		if leaf := leaves[oid]; leaf != nil {
			plans = append(plans, leaf.planRelease())
		} else if records[oid] != nil {
			gone = append(gone, oid)
		}
	}
	return plans, gone, err
}

// Release is how the pipeline gives back the replica identities of tables that it no longer streams.
type Release struct {
	// Statements must run after the tables have left the publication.
	Statements []string
	// Notes say which tables keep an identity that a pipeline may have set, and why.
	Notes []string
}

// PlanRelease covers every leaf but those of the kept shapes.
func (s *Shard) PlanRelease(ctx context.Context, kept map[string]*Shape) (Release, error) {
	tracked, err := s.tracked(ctx, Pick{})
	if err != nil {
		return Release{}, err
	}
	plans, gone, err := s.planReleases(ctx, tracked, kept)
	release := Release{Statements: s.releaseSQL(plans, gone)}
	byReason := lists.Group(plans, identityPlan.whyKept)
	delete(byReason, "")
	for _, reason := range lists.Keys(byReason) {
		release.Notes = append(release.Notes, someLeaves(byReason[reason])+": "+reason)
	}
	return release, err
}

// whyKept explains a release that does not end in the identity that was found. It is "" for any other.
func (p identityPlan) whyKept() string {
	kept := "REPLICA IDENTITY " + p.chosen + " stays"
	switch found := p.next.Found; {
	case found == p.chosen, found == "" && p.chosen == defaultIdentity:
		return ""
	case len(p.neededByPeers()) > 0:
		return kept + ", since another pipeline needs it"
	case found == "":
		return kept + ", since the release that set the table up did not record what it found: " +
			"if nothing else reads its WAL, ALTER TABLE … REPLICA IDENTITY DEFAULT"
	case !p.Owned:
		return kept + ", since this role may not alter the table: it had " + found
	case strings.HasPrefix(found, indexIdentity) && len(p.resolve(found).Columns) == 0:
		return kept + ", since the index of " + found + " is gone"
	default:
		return kept + ", since updates would fail under " + found + ": " + p.refusal(p.resolve(found), false)
	}
}

// someLeaves names the first leaf, and counts the rest.
func someLeaves(plans []identityPlan) string {
	if len(plans) == 1 {
		return plans[0].Name
	}
	return fmt.Sprintf("%s and %d more", plans[0].Name, len(plans)-1)
}
