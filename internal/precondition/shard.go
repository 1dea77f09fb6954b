package precondition

const ofShard = "Shard"

// The preconditions of a shard as a whole. Their probes are in package source.
var (
	ShardServer = define(Precondition{
		Of: ofShard, Name: "Server",
		Requires: "Postgres 14 or later, with `wal_level = logical` and an encoding other than `SQL_ASCII`",
		Effect:   "`setup` refuses, and capture cannot start.",
		Fix:      "Upgrade, or change the setting and restart.",
	})
	ShardReplication = define(Precondition{
		Of: ofShard, Name: "Replication connection",
		Requires: "The role may replicate, and a walsender is free.",
		Effect:   "`setup` refuses. Capture stops, and answers turn stale.",
		Fix:      "`ALTER ROLE … REPLICATION`, or raise `max_wal_senders`.",
	})
	PublicationWhole = define(Precondition{
		Of: ofShard, Name: "Publication",
		Requires: "It exists, lists its tables, has the `signals` table, and publishes every kind of change, " +
			"partitions under their own names, and generated columns.",
		Effect: "Capture makes it again, starts an era and backfills the shard.",
		Fix:    byItself,
	})
	PublicationUnaltered = define(Precondition{
		Of: ofShard, Name: "Publication's history",
		Requires: "Since capture last looked, its options, name, owner and `signals` table were left alone.",
		Effect:   "Capture starts an era and backfills the shard, also if the change was undone.",
		Fix:      byItself,
	})
	PublicationOwned = define(Precondition{
		Of: ofShard, Name: "Publication's owner",
		Requires: "The role owns it.",
		Effect:   "The stream goes on, but no table can be added, and the publication cannot be mended.",
		Fix:      "`ALTER PUBLICATION … OWNER TO` the role.",
	})
	PublicationSchemas = define(Precondition{
		Of: ofShard, Name: "Publication's schemas",
		Requires: "It has no `TABLES IN SCHEMA`, under which Postgres refuses updates of tables without a key.",
		Effect:   "Capture takes the schema out. Nothing is backfilled.",
		Fix:      byItself,
	})
	OwnSchema = define(Precondition{
		Of: ofShard, Name: "Own schema",
		Requires: "The pipeline's schema exists, and has its rows in `state` and `format`.",
		Effect:   "Capture stops, and answers turn stale.",
		Fix:      "`setup`, after which the shard is backfilled. If `format` is lost, drop the schema first.",
	})
	OwnTables = define(Precondition{
		Of: ofShard, Name: "Own tables",
		Requires: "Each exists and is logged, with no rule, row security or `BEFORE` row trigger. " +
			"`backfills` and `ownership` have not been emptied.",
		Effect: "Capture mends it. If a write may have been lost, it starts an era and backfills the shard.",
		Fix:    byItself,
	})
	OwnFunctions = define(Precondition{
		Of: ofShard, Name: "Own functions",
		Requires: "Each has its body, and `signal` and `skip` have not been replaced since capture last looked.",
		Effect:   "Capture restores it, starts an era and backfills the shard.",
		Fix:      byItself,
	})
)

// byItself is the Fix of what a running pipeline mends.
const byItself = "None, while `run` is running."
