package managed

import (
	"sync"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// Bindings caches what a target works out once for each pair of a view and a shape: the view's schema.Projection,
// and whatever the store needs beside it, such as encoders. The zero value is ready, and safe for concurrent use.
type Bindings[T any] struct{ bound sync.Map }

type bindingKey struct {
	name, nonce, version string
	generation           int
}

// Get calls bind unless it has done so for this view and this version of the table. Errors are not cached.
func (b *Bindings[T]) Get(view sink.View, table *schema.Table, bind func() (T, error)) (T, error) {
	key := bindingKey{view.Name, view.Nonce, table.Version(), view.Generation}
	if known, ok := b.bound.Load(key); ok {
		return known.(T), nil
	}
	binding, err := bind()
	if err == nil {
		b.bound.Store(key, binding)
	}
	return binding, err
}

// Clear forgets all bindings.
func (b *Bindings[T]) Clear() { b.bound.Clear() }
