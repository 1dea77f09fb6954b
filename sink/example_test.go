package sink_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"slices"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// emails keeps the email of each order in memory. A real handler would use one transaction for each batch.
type emails struct {
	orders      map[string]storedOrder
	checkpoints map[int]sink.Checkpoint
}

type storedOrder struct {
	email, source, key string
	partition          int
	version            int64
}

func newEmails() *emails {
	return &emails{orders: map[string]storedOrder{}, checkpoints: map[int]sink.Checkpoint{}}
}

func (e *emails) Checkpoints(context.Context) ([]sink.Checkpoint, error) {
	return slices.Collect(maps.Values(e.checkpoints)), nil
}

func (e *emails) Apply(_ context.Context, batch *sink.Batch) error {
	for _, work := range batch.Work {
		for _, c := range work.Changes {
			identity := string(c.Table.AppendIdentity(nil, c.Row()))
			if c.Op == schema.Delete {
				delete(e.orders, identity)
				continue
			}
			column := c.Table.Index("email")
			if column < 0 {
				return errors.New("orders has no column email")
			}
			email := c.Table.Columns[column].Type.Text(c.After[column])
			e.orders[identity] = storedOrder{string(email), c.Source, string(c.Key), c.Partition, c.Version}
		}
		for _, sweep := range work.Sweeps {
			maps.DeleteFunc(e.orders, func(_ string, o storedOrder) bool {
				return sweep.Removes(o.source, o.key, o.partition, o.version)
			})
		}
	}
	for _, c := range batch.Checkpoints {
		c.Ledger = slices.Clone(c.Ledger)
		e.checkpoints[c.Partition] = c
	}
	return nil
}

// This copies one tenant's orders, and stops once the copy has all that was committed before the barrier.
func ExampleSubscribe() {
	filter := sink.Filter{Name: "mover", Tables: []string{"orders"}, Keys: []string{"4920"}}
	handler := newEmails()
	subscription, err := sink.Subscribe("shardstream.yaml", filter, handler)
	if err != nil {
		log.Print(err)
		return
	}
	defer subscription.Close()

	ctx, stop := context.WithCancelCause(context.Background())
	stopped := make(chan struct{})
	go func() {
		stop(subscription.Run(ctx))
		close(stopped)
	}()
	if err = subscription.Backfill(ctx); err == nil {
		err = subscription.Barrier(ctx)
	}
	stop(err)
	<-stopped
	if err != nil {
		log.Print(context.Cause(ctx))
		return
	}
	fmt.Println(len(handler.orders), "orders")
}

// A backfill publishes order 7 again and then sweeps what is older, which removes order 8.
func ExampleHandler() {
	orders, _ := schema.NewTable("orders", []schema.Column{
		{Name: "merchant_id", Type: schema.Type{Name: "int8"}},
		{Name: "id", Type: schema.Type{Name: "int8"}},
		{Name: "email", Type: schema.Type{Name: "text"}},
	}, []string{"id"}, "merchant_id")
	change := func(version int64, op schema.Op, id, email string) *sink.Change {
		row := orders.Row(schema.Tuple{[]byte("42"), []byte(id), []byte(email)})
		return &sink.Change{Table: orders, Op: op, After: row, Key: []byte("42"), Source: "s1", Version: version}
	}

	handler := newEmails()
	_ = handler.Apply(context.Background(), &sink.Batch{Work: []*sink.Work{{
		Changes: []*sink.Change{
			change(10, schema.Create, "7", "ann@example.com"),
			change(11, schema.Create, "8", "bob@example.com"),
			change(21, schema.Read, "7", "ann@example.org"),
		},
		Sweeps: []sink.Sweep{{Source: "s1", Below: 20}},
	}}})
	for identity, order := range handler.orders {
		fmt.Println(identity, order.email)
	}
	// Output: 42:7 ann@example.org
}
