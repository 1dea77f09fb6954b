package precondition

const ofProcesses = "Processes"

// The preconditions of a shard's slot. Their probes are in package source.
var (
	SlotIntact = define(Precondition{
		Of: ofShard, Name: "Slot",
		Requires: "The slot exists, is valid, and has been advanced by capture alone.",
		Effect:   "Capture starts an era, makes a slot if it has to, and backfills. Answers are incomplete meanwhile.",
		Fix:      "None. If it recurs, raise `max_slot_wal_keep_size`, or stop what drops the slot.",
	})
	WALCapped = define(Precondition{
		Of: ofShard, Name: "Cap on retained WAL",
		Requires: "The server has `max_slot_wal_keep_size`, or the file has `wal.allow_uncapped`.",
		Effect: "`setup` refuses a new shard. One that is set up goes on, with a warning from `check` and `setup`. " +
			"While no capture runs, its disk can fill.",
		Fix: "Set it to what the disk can spare, and reload Postgres.",
	})
	WALLimit = define(Precondition{
		Of: ofShard, Name: "Retained WAL",
		Requires: "The slot keeps no more WAL than `wal.max_retained`.",
		Effect: "Capture drops the slot. Once it can publish, and the transactions of that time have ended, " +
			"it makes a new one and backfills.",
		Fix: "Remove what keeps capture from publishing, end the long transaction, or raise the limit.",
	})
	SlotRoom = define(Precondition{
		Of: ofShard, Name: "Room for the slot",
		Requires: "The server has a free slot if the shard needs one, and no other slot has its name. " +
			"A database that is swapped for a copy keeps its slot, and so the name.",
		Effect: "Capture stops and starts no era, and `setup` changes nothing. The other slot is never dropped.",
		Fix: "Drop the other slot, in the database that `status` names, or raise `max_replication_slots`. " +
			"Capture then makes a slot and backfills.",
	})
	SlotCreation = define(Precondition{
		Of: ofShard, Name: "Slot creation",
		Requires: "The transactions that are open in any database of the server come to an end.",
		Effect:   "A new slot waits for them, and the one in the way is named. Commands give up on a prepared one.",
		Fix:      "End that transaction.",
	})
	SlotFree = define(Precondition{
		Of: ofShard, Name: "Slot's reader",
		Requires: "No other program holds the slot.",
		Effect:   "Capture cannot start, and answers turn stale.",
		Fix:      "Stop that program.",
	})
	StandbysConfirm = define(Precondition{
		Of: ofShard, Name: "Standbys",
		Requires: "Each standby in `synchronized_standby_slots`, and each synchronous one, confirms the WAL.",
		Effect:   "Capture waits for it, and answers turn stale.",
		Fix:      "Bring the standby back, or take it out of the setting.",
	})
)

// NoLongLocks has its probe in package pg.
var NoLongLocks = define(Precondition{
	Of: ofPostgres, Name: "Locks",
	Requires: "No transaction keeps a lock that capture, a backfill or an index store needs.",
	Effect:   "That part waits, and `status` names the transaction.",
	Fix:      "End that transaction.",
})

// The preconditions of the running processes. Their probes are in package status.
var (
	RolesRun = define(Precondition{
		Of: ofProcesses, Name: "Roles",
		Requires: "Some process runs each role that has work.",
		Effect:   "Answers turn stale, and `status` reports a [stall](monitoring.md#stalls).",
		Fix:      "Start `shardstream run` with that role.",
	})
	RolesProgress = define(Precondition{
		Of: ofProcesses, Name: "Progress",
		Requires: "Capture and each target make progress.",
		Effect:   "They retry, answers turn stale, and `status` names the cause of the [stall](monitoring.md#stalls).",
		Fix:      "Remove that cause.",
	})
)
