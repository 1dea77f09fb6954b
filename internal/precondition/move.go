package precondition

const (
	ofMove = "Move"
	// blocksCutovers is the Effect of what is checked before a move and before its cutovers.
	blocksCutovers = "`reshard plan`, `start`, `switch-writes` and `rollback` refuse."
	// blocksMove is the Effect of what is also checked before the old copies are deleted.
	blocksMove = "`reshard plan`, `start`, `switch-writes`, `rollback` and `finish` refuse."
)

// The preconditions of a move. Their probes are in package reshard.
var (
	MoveTablesAlike = define(Precondition{
		Of: ofMove, Name: "Tables are alike",
		Requires: "The shards' tables have the same columns, types, keys and foreign keys, and the new shard has the " +
			"old one's unique and exclusion constraints.",
		Effect: blocksCutovers,
		Fix:    "Finish the migration.",
	})
	MoveMigrationsEven = define(Precondition{
		Of: ofMove, Name: "Same migrations",
		Requires: "During the move, each shard has rewritten each column as often as the others. A migration tool's " +
			"table lists the same versions on each.",
		Effect: blocksCutovers + " The copy is made again after a rewrite.",
		Fix:    "Finish the migration, or run `reshard confirm-migration`.",
	})
	MoveRowsCopied = define(Precondition{
		Of: ofMove, Name: "All rows are copied",
		Requires: "No row of a moving key is in a table that is uncaptured, paused or missing on the new shard, or " +
			"refers to a large object.",
		Effect: blocksMove,
		Fix:    "Capture or create the table, or pass `--leave`. Store large objects as `bytea`.",
	})
	MoveForeignKeys = define(Precondition{
		Of: ofMove, Name: "Foreign keys hold",
		Requires: "Each row ends up on a shard that has the row which it refers to.",
		Effect:   blocksMove + " So does `cancel`, if a row refers to a copy.",
		Fix:      "Move both tenants together, or change the rows that the message names.",
	})
	MoveDeferrable = define(Precondition{
		Of: ofMove, Name: "Deferrable constraints hold",
		Requires: "No moving row conflicts with one of the new shard on a deferrable unique or exclusion constraint.",
		Effect:   blocksMove,
		Fix:      "Change one of the two rows.",
	})
	MoveSequences = define(Precondition{
		Of: ofMove, Name: "Sequences can be advanced",
		Requires: "Each sequence that may number the moving rows is on both shards, and the role may advance it. " +
			"If the two give out the same values, it has `CACHE 1` and fills no column that is unique across tenants.",
		Effect: blocksCutovers,
		Fix:    "The `GRANT` or `ALTER SEQUENCE` that the message gives.",
	})
)

// ReferenceRowsReferred has its probe in package replica.
var ReferenceRowsReferred = define(Precondition{
	Of: ofTable, Name: "Rows that refer to a reference table",
	Requires: "When a replicated row is deleted or gets another key, each shard's foreign keys cascade, set or find " +
		"no row.",
	Effect: "That shard's copies of reference tables stay as they are, and `status` names the rows.",
	Fix:    "Delete or change those rows.",
})
