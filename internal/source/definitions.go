package source

// definitionsMigration is for package reshard, which keeps there the sharded tables as the last move saw them, and how
// often their columns have been rewritten. It has at most one row.
const definitionsMigration = `
CREATE TABLE {schema}.definitions (history jsonb NOT NULL);
ALTER TABLE {schema}.definitions REPLICA IDENTITY FULL;
`
