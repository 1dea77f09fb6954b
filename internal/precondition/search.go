package precondition

const ofSearch = "Search"

// The preconditions of the search indexes. Their probe is in package elastic.
var (
	SearchRows = define(Precondition{
		Of: ofSearch, Name: "Rows are stored as sent",
		Requires: "No index has an ingest pipeline, or `translog.durability: async`.",
		Effect: "Refused in `settings`, and overridden in templates. On a live index the view is incomplete at once, " +
			"the setting is put back, and the view is backfilled.",
		Fix: "None while the search role runs. `setup` puts it back too.",
	})
	SearchSettings = define(Precondition{
		Of: ofSearch, Name: "Deletes and erasure",
		Requires: "`gc_deletes` is not lowered, the settings that erasure needs are unchanged, and no index is hidden.",
		Effect:   "Refused in `settings`, overridden in templates, and put back on a live index.",
		Fix:      "None while the search role runs. `setup` puts it back too.",
	})
	SearchDefinition = define(Precondition{
		Of: ofSearch, Name: "Index definition",
		Requires: "Each index keeps the whole `_source`, needs no routing, and takes updates and deletes.",
		Effect:   "Refused in `settings` and `mappings`, and overridden in templates.",
		Fix:      "`shardstream rebuild search`, for an index that an earlier release created from such a template.",
	})
	SearchAlias = define(Precondition{
		Of: ofSearch, Name: "Aliases",
		Requires: "The alias that users query names the table's serving index and no other, is not hidden, and has " +
			"no filter or routing. No index has its name.",
		Effect: "It is put back and taken off any other index, and `wait` waits for that. No such index is deleted.",
		Fix: "None while the search role runs. `setup` puts it back too, and fails if it cannot. Delete an index " +
			"that has the alias's name, and take the alias off one that the pipeline's login may not manage.",
	})
)
