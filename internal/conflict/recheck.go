package conflict

import (
	"context"
	"maps"
	"slices"
	"time"
)

// recheck looks at the rows of each finding again, and drops those that are no longer in conflict.
// A finding whose shards do not answer stays as it is.
func (w *Worker) recheck(ctx context.Context) error {
	stored := slices.Collect(maps.Values(w.findings))
	var tables []string
	for _, known := range stored {
		tables = append(tables, known.Table)
	}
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
		// A scan finds whether the rows that were not remembered are gone too.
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

// recheckCollision also has the shard that is left with a row publish it again. The other may have lost its own in a way
// that leaves no note, as while it was paused, and its sweep then takes the row from the targets.
func recheckCollision(ctx context.Context, table string, sides [2]*side, identities []string) (left []string, err error) {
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
