package precondition

const (
	ofTable = "Shard's table"
	// stopsTable is the Effect of what keeps a table from being streamed.
	stopsTable = "`setup` refuses a new table. A captured one has no complete answers until it is fixed and backfilled."
	// stopsReads is the Effect of what keeps a table from being read.
	stopsReads = "`setup` refuses a new table. A captured one is still streamed, but backfills and `rows=true` fail."
)

// The preconditions of each captured table, and of each of its partitions. Their probes are in package source.
var (
	TableKind = define(Precondition{
		Of: ofTable, Name: "Kind of table",
		Requires: "It is a plain or partitioned table, nothing inherits from it, and no table above it is captured.",
		Effect:   stopsTable,
		Fix:      "See [Will my schema work?](schemas.md)",
	})
	TableKey = define(Precondition{
		Of: ofTable, Name: "Keys",
		Requires: "It has its shard key and a row key that is not deferrable, and both are streamed.",
		Effect:   stopsTable,
		Fix:      "Add the key, or correct the file.",
	})
	TableExclusions = define(Precondition{
		Of: ofTable, Name: "Exclusions",
		Requires: "A table that capture finds by itself has nothing that the file keeps back under another name.",
		Effect:   "The table, or the column, is not published.",
		Fix:      "Correct the file, and run `setup`.",
	})
	TableTracked = define(Precondition{
		Of: ofTable, Name: "Handed to capture",
		Requires: "Each table that the file names has its row in the pipeline's `tables`.",
		Effect:   "It has no complete answers until it is set up and backfilled.",
		Fix:      "`setup`",
	})
	TablePublished = define(Precondition{
		Of: ofTable, Name: "In the publication",
		Requires: "It has stayed in the publication, with no row filter or column list on it or on a partition.",
		Effect:   "Capture adds it again and backfills it, also if the change was undone.",
		Fix:      byItself,
	})
	TableIdentity = define(Precondition{
		Of: ofTable, Name: "Replica identity",
		Requires: "Each partition's replica identity has the shard key and the row key, and suits every publication " +
			"of the table.",
		Effect: "Capture sets one that does, and backfills the table if a change came without its keys. If there is " +
			"none, the table gets back the identity that it had, and has no complete answers.",
		Fix: "None, or the index or the change to a publication that `check` gives.",
	})
	TableLogged = define(Precondition{
		Of: ofTable, Name: "Logged",
		Requires: "No partition is foreign or unlogged, or may have been unlogged since capture last looked.",
		Effect:   stopsTable,
		Fix:      "`ALTER TABLE … SET LOGGED`",
	})
	TableOwned = define(Precondition{
		Of: ofTable, Name: "Ownership",
		Requires: "The role owns the table and each partition.",
		Effect:   "`setup` refuses a new table. A captured one is still streamed, but cannot be mended or moved.",
		Fix:      "`GRANT` the owner's role to the pipeline's.",
	})
	TableReadable = define(Precondition{
		Of: ofTable, Name: "Right to read",
		Requires: "The role has `SELECT` on the table and each partition, and `USAGE` on their schemas.",
		Effect:   stopsReads,
		Fix:      "`GRANT` it.",
	})
	TableUnsecured = define(Precondition{
		Of: ofTable, Name: "Row security",
		Requires: "No policy applies to the role, on the table or on a partition.",
		Effect:   stopsReads,
		Fix:      "Give the role `BYPASSRLS`, or `ALTER TABLE … NO FORCE ROW LEVEL SECURITY`.",
	})
)
