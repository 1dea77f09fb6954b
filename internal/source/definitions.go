package source

// definitionsMigration is for package reshard, which keeps there the sharded tables as the last move saw them, and how
// often their columns have been rewritten. It has at most one row. copy_definitions has a digest of each
// replicated reference table as it was when last copied.
const definitionsMigration = `
CREATE TABLE {schema}.definitions (history jsonb NOT NULL);
ALTER TABLE {schema}.definitions REPLICA IDENTITY FULL;
CREATE TABLE {schema}.copy_definitions (name text PRIMARY KEY, digest text NOT NULL);
`
