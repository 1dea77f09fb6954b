package conflict

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/lists"
)

// recheck looks up the rows of each stored finding, and drops those that are no longer in conflict. A finding stays as
// it is if one of its shards does not answer.
func (w *Worker) recheck(ctx context.Context) error {
	stored := slices.Collect(maps.Values(w.findings))
	tables := lists.Map(stored, func(known storedFinding) string { return known.Table })
	r := w.newRound(tables, nil)
	for _, known := range stored {
		var left []string
		cause := w.throttle(ctx, known.Other, func() (err error) {
			left, err = r.stillInConflict(ctx, known)
			return err
		})
		if cause != nil {
			w.retryLater(ctx, cause)
			continue
		}
		// The finding had more rows than were stored. Only a scan can tell whether those are fixed too.
		if len(left) == 0 && known.More {
			if err := w.requestScan(ctx, known.Table); err != nil {
				return err
			}
		}
		if len(left) == 0 && known.Kind == DifferingCopy {
			w.copiesAt = time.Time{}
		}
		known.Identities = listOf(left)
		if err := w.save(ctx, known); err != nil {
			return err
		}
	}
	return nil
}

func (r *round) stillInConflict(ctx context.Context, known storedFinding) ([]string, error) {
	identities := known.Identities.texts()
	mine, err := r.self(ctx)
	if err != nil {
		return nil, err
	}
	if known.Kind == Misplaced {
		return mine.held(ctx, known.Table, misplaced(r.Placement.Placement(), mine.shard.Name, identities)[known.Other])
	}
	theirs, err := r.side(ctx, known.Other)
	if err != nil {
		return nil, err
	}
	if known.Kind == DifferingCopy {
		c, err := pairCopies(ctx, r.Config, known.Table, mine, theirs)
		if c == nil {
			return nil, err
		}
		err = c.compareRows(ctx, identities)
		return c.identities(), err
	}
	return recheckCollision(ctx, known.Table, [2]*side{mine, theirs}, identities)
}

// recheckCollision returns the identities that both shards still hold. Where only one does, that shard publishes the
// row again. The other may have lost its row without leaving a note, as during a pause, and its sweep would then delete
// the row from the targets.
func recheckCollision(
	ctx context.Context, table string, sides [2]*side, identities []string,
) (left []string, err error) {
	var held [2][]string
	for i, s := range sides {
		if held[i], err = s.held(ctx, table, identities); err != nil {
			return nil, err
		}
	}
	left = intersect(held[0], held[1])
	for i, s := range sides {
		if err := s.republishKeys(ctx, table, keysOf(without(held[i], left...))); err != nil {
			return nil, err
		}
	}
	return left, nil
}
