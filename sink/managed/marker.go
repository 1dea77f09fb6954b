package managed

import (
	"crypto/rand"
	"errors"
	"strings"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// Marker is a Target whose data somebody else could empty, drop or restore, while its checkpoints stay as they are.
//
// It keeps a marker among each view's rows, where no query of a user, no sweep and no Auditor sees it. Whatever removes
// all rows removes the marker too. The marker also names the view's nonce, and something that a copy of the data does
// not keep, such as the transaction that wrote it.
//
// Create writes the marker before it records a view that is Marked. Views sets Lost for a view whose table is gone,
// and for a Marked one whose marker is absent or a copy. Nothing writes that marker again: the view is replaced by
// one with another nonce, which no checkpoint vouches for, and which the consumer therefore fills.
type Marker interface {
	Target
	// Mark writes the marker of a view that an earlier release created. Update then records it as Marked.
	Mark(view sink.View) []Step
	// Replace is Create for a view with the name, generation and definition of a lost one. It removes what is left of
	// that one, and at no moment is neither of them recorded.
	Replace(lost, view sink.View, shapes []*schema.Table) ([]Step, error)
}

// ErrUnusable is wrapped by an error of Audit for a view whose table was altered by hand, so that it takes no rows.
var ErrUnusable = errors.New("the table cannot be used")

// NewGeneration gives a planned view its generation and a nonce of its own, ready for Create.
func NewGeneration(target Target, view sink.View, generation int) sink.View {
	view.Generation, view.Nonce, view.Lost = generation, strings.ToLower(rand.Text()[:10]), false
	view.KeepsRows = false
	_, view.Marked = target.(Marker)
	return view
}

// MarkSteps gives a marker to a view that has none yet. The view keeps its ID, and so needs no backfill.
func MarkSteps(target Target, view sink.View) []Step {
	marker, ok := target.(Marker)
	if !ok || view.Marked || view.Lost || view.Frozen {
		return nil
	}
	view.Marked = true
	return append(marker.Mark(view), target.Update(view)...)
}
