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
)
