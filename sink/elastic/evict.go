package elastic

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/sink/managed"
)

// tombstoneWait is leastTombstoneLife, and more than two updates of the cached clock by which the server measures it.
const tombstoneWait = 1500 * time.Millisecond

// Evict deletes each document at the version that it has.
func (a *auditor) Evict(ctx context.Context, items []managed.Item) error {
	ids := lists.Map(items, func(item managed.Item) string { return addressOf(item).ID })
	_, err := a.target.editWitnesses(ctx, a.view, func(listed []witness) []witness { return withoutIDs(listed, ids) })
	if err != nil {
		return err
	}
	w := a.target.newWriter(ctx)
	getErr := a.get(ctx, items, func(doc *hit) {
		w.delete(action{index: a.target.names.writer(a.view), id: doc.ID, routing: doc.Routing, version: doc.Version})
	})
	if err := cmp.Or(getErr, w.finish()); err != nil || w.added == 0 {
		return err
	}
	return a.dropTombstones(ctx)
}

// dropTombstones makes the server forget the versions of deleted documents at once. An evicted document may have had a
// very high version, set by hand, and its tombstone would reject the write that restores the row.
//
// It lowers gc_deletes for the length of one refresh, and only to a value that the configuration may have too. If this
// process is killed just then, the search role puts the setting back.
func (a *auditor) dropTombstones(ctx context.Context) error {
	index := a.target.names.index(a.view)
	set := func(ctx context.Context, life any) error {
		return a.target.client.manage(ctx, http.MethodPut, "/"+index+"/_settings", object{gcDeletes: life}, nil)
	}
	// The first refresh moves the deletes out of the live version map, and the second prunes them.
	if err := cmp.Or(a.target.refresh(ctx, index), retry.Sleep(ctx, tombstoneWait)); err != nil {
		return err
	}
	err := cmp.Or(set(ctx, leastTombstoneLife), a.target.refresh(ctx, index))
	restoring, cancel := context.WithTimeout(context.WithoutCancel(ctx), retryLimit)
	defer cancel()
	return errors.Join(err, set(restoring, a.spec.tombstoneLife()))
}
