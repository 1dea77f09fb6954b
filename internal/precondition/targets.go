package precondition

const ofTarget = "Target"

// The preconditions of every target. Each target's Views and Prepare are their probes.
var (
	TargetData = define(Precondition{
		Of: ofTarget, Name: "A view's data",
		Requires: "The marker among the view's rows is there, and is no copy: nobody has emptied, dropped or " +
			"restored its table.",
		Effect: "The view is incomplete at once. The running pipeline replaces it, and backfills the new one.",
		Fix:    "None while the target's role runs. `setup` replaces the view too.",
	})
	IndexForm = define(Precondition{
		Of: ofTarget, Name: "How an index compares",
		Requires: "The columns of its key and order [compare](indexes.md#keys-are-values) as when it was made, " +
			"on every shard, and in a way that it can reproduce.",
		Effect: "The index is paused, and the running pipeline rebuilds it once all shards have the new type. " +
			"One of the first release goes on matching printed text.",
		Fix: "Finish the migration. For an index of the first release, run `setup`.",
	})
	TargetBookkeeping = define(Precondition{
		Of: ofTarget, Name: "A target's bookkeeping",
		Requires: "The target has its own tables, and a record of each view that `setup` made.",
		Effect:   "Nothing vouches for the view. The running pipeline makes what is missing, and backfills it.",
		Fix:      "None while the target's role runs. `setup` makes them too.",
	})
)
