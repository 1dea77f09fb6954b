package precondition

const ofPostgres = "Any Postgres"

// DirectConnection is required of a shard, a store and the control database. Its probe is in package pg.
var DirectConnection = define(Precondition{
	Of: ofPostgres, Name: "Session settings",
	Requires: "Each connection gets the [settings](deployment.md#session-settings) that the pipeline asks for.",
	Effect:   "Those of the role, the database and the server are overridden. A connection that loses them is refused.",
	Fix:      "Connect directly, not through a pooler.",
})

// MoneyDecimals has its probe in package source.
var MoneyDecimals = define(Precondition{
	Of: "Table", Name: "Money",
	Requires: "Unless the currency of `lc_monetary` has two decimals, no `money` is inside a composite or a range, " +
		"is the shard key, or is an array in the row key.",
	Effect: "The table is not captured, and its views are paused. A change in the number of decimals is backfilled.",
	Fix:    "Exclude the column, or give it another type.",
})
