package precondition

// The preconditions of the fence. Their probe is in package fence.
var (
	FencePlacement = define(Precondition{
		Of: ofShard, Name: "Fence's placement",
		Requires: "Once a key has moved, every shard enforces the latest placement. " +
			"So does a shard that owns no keys, before that.",
		Effect: "The shard accepts other shards' keys, and is not backfilled, until `run` or `setup` has fenced it. " +
			"That takes seconds. A shard of an open move needs the `reshard` role.",
		Fix: byItself,
	})
	FenceTriggers = define(Precondition{
		Of: ofShard, Name: "Fence's triggers",
		Requires: "On a fenced shard, each sharded table has them, enabled on every partition.",
		Effect: "The table accepts other shards' keys until they are made, within seconds. " +
			"A new table is not backfilled before. In a move, the next cutover restores lost ones, and copies again.",
		Fix: byItself,
	})
	FenceFunctions = define(Precondition{
		Of: ofShard, Name: "Fence's functions",
		Requires: "They are those for the shard's placement.",
		Effect:   "They are restored, and the shard is backfilled if `owns` was replaced.",
		Fix:      byItself,
	})
	FenceKeys = define(Precondition{
		Of: ofShard, Name: "Fence's keys",
		Requires: "Once a key has moved, each shard key is an integer, numeric, text, uuid or enum, " +
			"in a table that the role owns.",
		Effect: "The table accepts other shards' keys.",
		Fix:    "Change the column's type or the table's owner, or make the table local.",
	})
	FenceRows = define(Precondition{
		Of: ofShard, Name: "Moved rows",
		Requires: "It has not been restored to before a move that brought it keys.",
		Effect:   "It refuses those keys with `NOT_OWNER`, and takes no part in a move.",
		Fix:      "Restore a later backup, or bring the rows back and run the statement that `status` shows.",
	})
	FenceCopies = define(Precondition{
		Of: ofShard, Name: "Reference copies",
		Requires: "Each copy of a replicated reference table has the triggers that refuse writes to it.",
		Effect:   "The copy accepts writes, and loses them later, until `setup` or the `reshard` role has made them.",
		Fix:      byItself,
	})
	MoveOnlyPipeline = define(Precondition{
		Of: ofMove, Name: "No other pipeline",
		Requires: "No other pipeline streams or fences the moving tables on the shards of the move.",
		Effect: blocksMove + " So does `cancel`. During a move, another pipeline's first `setup` and its " +
			"`shard resume` refuse.",
		Fix: "Pause those shards in the other pipeline, and resume them after the move.",
	})
	ShardEmpty = define(Precondition{
		Of: ofShard, Name: "New shard",
		Requires: "If the placement gives it no keys, its sharded tables have no tenant's rows. A clone has.",
		Effect:   "`setup` refuses.",
		Fix:      "Empty those tables, or start from an empty database.",
	})
)
