package sink

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/schema"
)

// feed is one source shard's records in one partition.
type feed struct {
	*partition
	*checkpoint.Source
	name string
}

// change gives a change to each view of its table that should have it.
func (f feed) change(ctx context.Context, h headers, change Change) error {
	// The backfill waits for the checkpoint, even if its rows are of no use here.
	f.batch.urgent = f.batch.urgent || h.backfill != nil && f.views.pace.AnswersLookups
	views := f.views.byTable[string(h.table)]
	if len(views) == 0 && f.views.takes != nil {
		views = f.views.ofTable(string(h.table))
	}
	if selects := f.views.pace.Selects; len(views) == 0 || selects != nil && !selects(change.Source, change.Key) {
		return nil
	}
	var backfill *checkpoint.Backfill
	var omitted []string
	var err error
	switch {
	case h.omitted != nil:
		if omitted, err = f.views.omitted(h.omitted); err != nil {
			return err
		}
	case h.repair != nil:
		repair := &schema.Repair{}
		if json.Unmarshal(h.repair, repair) != nil {
			return schema.ErrMalformed
		}
		if !schema.Addresses(repair.Target, f.views.target.Name()) {
			return nil
		}
		change.Repair = repair
	case h.backfill != nil:
		id, _ := strconv.ParseInt(string(h.backfill), 10, 64)
		backfill = f.Open[id]
		if backfill == nil {
			return nil // the backfill is for other targets
		}
	}
	shape, err := f.views.shape(ctx, h.schema)
	if err != nil {
		return err
	}
	change.Table = shape.on(change.Source)
	if h.encoding != nil {
		change.Encoding, change.Lossy = string(h.encoding), h.lossy != nil
	}
	change.Reloading = backfill != nil || len(f.Open) > 0 && f.Backfilling(shape.table.Name)
	change.FirstLoad = change.Reloading && len(f.Unfilled) > 0 &&
		!slices.ContainsFunc(views, func(v *view) bool { return !slices.Contains(f.Unfilled, v.id) })
	decoded, err := f.batch.decode(&change)
	if err != nil {
		return err
	}
	if omitted != nil && decoded.After != nil {
		decoded.Omitted = omitted
		if decoded.Before == nil {
			decoded.Op = schema.Create
		}
	}
	for _, view := range views {
		switch reason := shape.refusals[view]; {
		case reason != "":
			f.pause(view, reason)
		case f.withholds(view, decoded, omitted):
		case backfill == nil || slices.Contains(backfill.Views, view.id):
			if err := f.add(ctx, view, shape.selectors[view].apply(decoded)); err != nil {
				return err
			}
		}
	}
	return nil
}

// add gives a view a change, unless that is nil.
func (f feed) add(ctx context.Context, view *view, change *Change) error {
	if change == nil {
		return nil
	}
	err := f.batch.add(ctx, view, change)
	if reason, refused := errors.AsType[CannotFollow](err); refused {
		f.pause(view, string(reason))
		return nil
	}
	return err
}

func (f feed) pause(view *view, reason string) {
	f.batch.reshaped = f.batch.reshaped || f.Paused[view.id] == ""
	f.Pause(view.id, reason)
}

// maxProgressHold is how long freshness stands still for a partition's rows to arrive. See checkpoint.NarrowGap.
const maxProgressHold = 2500 * time.Millisecond

// progress advances the source's freshness. It is also when incomplete views ask for their backfills: a request that
// fails, or that a crash loses, is then made again at the next heartbeat.
func (f feed) progress(position schema.Position, progress *schema.Progress) {
	f.Partitions = progress.Partitions
	if !f.HoldsProgress(progress.Time, min(maxProgressHold, f.views.config.API.MaxStaleness/4)) {
		f.Through, f.Beat = max(f.Through, position.Commit), max(f.Beat, progress.Beat)
		if progress.Time.After(f.Time) {
			f.Time = progress.Time
		}
	}
	// The transaction that commits at this very LSN is still to come.
	if position.Commit > f.Unfinished {
		f.finish()
	}
	f.pieces.abandon(f.name, schema.Position{Era: position.Era, Commit: position.Commit})
	if progress.Awaited {
		f.batch.urgent, f.batch.Awaited = true, true
	}
	request := backfillRequest{seen: schema.Position{Era: position.Era, Commit: f.Through}}
	for _, id := range f.Missing {
		if view := f.views.byID[id]; view != nil && f.NeedsBackfill(id) {
			request.tables = append(request.tables, view.Table)
		}
	}
	if len(request.tables) > 0 {
		f.batch.requests[f.name] = request
	}
}
