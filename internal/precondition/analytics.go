package precondition

const ofAnalytics = "Analytics"

// The preconditions of the tables and views in ClickHouse. Their probe is in package clickhouse.
var (
	AnalyticsView = define(Precondition{
		Of: ofAnalytics, Name: "The analysts' views",
		Requires: "Each view that analysts query exists, with the definition that the pipeline gave it.",
		Effect:   "It is put back, and `wait` waits for that. A table that has taken its name is only reported.",
		Fix:      "None while the analytics role runs. `setup` puts it back too. Rename or drop such a table.",
	})
	AnalyticsTable = define(Precondition{
		Of: ofAnalytics, Name: "Storage tables keep what they are given",
		Requires: "No column that the pipeline made is dropped, renamed, narrowed or given another kind of type, " +
			"and no `TTL` removes rows or values.",
		Effect: "The view is incomplete at once. The running pipeline replaces it, and backfills the new one.",
		Fix:    "None while the analytics role runs. `setup` replaces the view too.",
	})
)
