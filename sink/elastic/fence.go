package elastic

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// fencingAliases has, by view ID, the alias through which this writer may write rows. It is a fencing token.
//
// The server forgets a deleted document's version after index.gc_deletes, or when it restarts, and then accepts any
// write of it, however old. A request that a proxy or a frozen process has held could so bring a deleted row back, long
// after its writer has died. But a write through an alias that no longer exists fails: see writeAlias. So a writer
// replaces a view's alias before it writes to the view, whenever an earlier request may still be on its way: after it
// has taken over a partition, and after a request of its own went unanswered.
//
// All writers share the alias. One that finds it replaced takes up the new one, and then checks that it still has its
// partitions. A successor stores its checkpoints before it replaces the alias, so a writer that passes this check holds
// an alias which any successor has yet to replace.
type fencingAliases map[string]string

// aliasAttempts allows for several writers that take over partitions at about the same time.
const aliasAttempts = 8

var errAliasRevoked = errors.New("the alias that rows are written through is gone")

// fenced runs a part of a batch, and repeats it if another writer has replaced an alias meanwhile.
func (t *Target) fenced(ctx context.Context, batch *sink.Batch, write func() error) error {
	views := lists.Map(batch.Work, func(work *sink.Work) sink.View { return work.View })
	if err := t.replaceAliases(ctx, lists.Filter(views, t.lacksAlias), batch.Checkpoints); err != nil {
		return err
	}
	for attempt := 1; ; attempt++ {
		err := write()
		if !failedAs(err, writeAliasMissing, indexMissing) || attempt == aliasAttempts {
			return err
		}
		// If a request also went unanswered, the aliases that are left must not be taken up again.
		renew := t.readAliases
		if slices.ContainsFunc(views, t.lacksAlias) {
			renew = t.replaceAliases
		}
		if err := renew(ctx, views, batch.Checkpoints); err != nil {
			return err
		}
	}
}

func (t *Target) lacksAlias(view sink.View) bool { return t.aliases[view.ID()] == "" }

// replaceAliases makes one attempt. A second with the same names could arrive late, and bring back a revoked alias.
func (t *Target) replaceAliases(ctx context.Context, views []sink.View, next []sink.Checkpoint) error {
	if len(views) == 0 {
		return nil
	}
	var actions []object
	for _, view := range views {
		index, prefix := t.names.index(view), t.names.fencingPrefix(view)
		actions = append(actions, removeAliases(index, prefix+"*"), addHidden(index, prefix+rand.Text()[:10]))
	}
	var answer struct{ Acknowledged bool }
	err := t.client.send(ctx, aliasRequest(actions...), &answer)
	if err == nil && !answer.Acknowledged {
		err = errors.New("not every node has confirmed it: check the cluster's health")
	}
	if err != nil {
		return fmt.Errorf("replace the write aliases: %w", err)
	}
	return t.readAliases(ctx, views, next)
}

// readAliases takes up the views' present aliases, unless another writer has stored one of the next checkpoints.
func (t *Target) readAliases(ctx context.Context, views []sink.View, next []sink.Checkpoint) error {
	for _, view := range views {
		delete(t.aliases, view.ID())
	}
	indexes, err := t.describe(ctx, lists.Map(views, t.names.index), aliasesPart)
	if err != nil {
		return err
	}
	stored, err := t.Checkpoints(ctx)
	if err == nil {
		err = managed.CheckRevisions(stored, next)
	}
	if err != nil {
		return err
	}
	// A later batch for another partition that has been taken over must not use these aliases unchecked.
	for _, c := range stored {
		if c.Revision != t.ownership[c.Partition] {
			delete(t.ownership, c.Partition)
		}
	}
	for _, view := range views {
		index := indexes[t.names.index(view)]
		if !index.has(t.names.writer(view)) {
			return fmt.Errorf("index %s: %w", t.names.index(view), errAliasRevoked)
		}
		aliases := lists.Keys(index.Aliases)
		i := slices.IndexFunc(aliases, func(alias string) bool { return t.names.isFencing(view, alias) })
		if i < 0 {
			return fmt.Errorf("index %s: %w", t.names.index(view), errAliasRevoked)
		}
		t.aliases[view.ID()] = aliases[i]
	}
	return nil
}
