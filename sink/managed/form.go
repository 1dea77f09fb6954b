package managed

import "github.com/shardstream/shardstream/sink"

// Formed is a Target whose views have a Form. One of the first release has none, and was written as plain text.
type Formed interface {
	// KeepsText tells whether a view with this one's Form stores what it would with none.
	// A view that has none can then take the Form as it is, with no rebuild.
	KeepsText(view sink.View) bool
}

// NeedsReform tells whether a recorded view must be rebuilt to get the Form of a wanted one.
func NeedsReform(target Target, recorded, wanted sink.View) bool {
	formed, ok := target.(Formed)
	return ok && recorded.Form != wanted.Form && (recorded.Form != "" || !formed.KeepsText(wanted))
}
