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
	TargetBookkeeping = define(Precondition{
		Of: ofTarget, Name: "A target's bookkeeping",
		Requires: "The target has its own tables, and a record of each view that `setup` made.",
		Effect:   "Nothing vouches for the view. The running pipeline makes what is missing, and backfills it.",
		Fix:      "None while the target's role runs. `setup` makes them too.",
	})
)
