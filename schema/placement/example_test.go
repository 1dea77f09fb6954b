package placement_test

import (
	"encoding/json"
	"fmt"
	"log"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shardstream/shardstream/schema/placement"
)

// A ring spreads keys over the shards, and a directory pins one large tenant to a shard of its own.
func Example() {
	p, err := placement.New(placement.Spec{
		Ring:      &placement.RingSpec{Shards: []string{"s1", "s2"}},
		Directory: map[string]string{"4920": "s3"},
	}, []string{"s1", "s2", "s3"})
	if err != nil {
		log.Fatal(err)
	}
	for _, key := range []string{"-7", "42", "4920"} {
		shard, _ := p.Owner(key)
		fmt.Println(key, "is on", shard)
	}
	// Output:
	// -7 is on s1
	// 42 is on s2
	// 4920 is on s3
}

// Ranges place only keys of their type, spelled as Postgres prints them.
func ExamplePlacement_Owner() {
	p, err := placement.New(placement.Spec{Ranges: &placement.Ranges{
		Type:  placement.Integer,
		Spans: []placement.Span{{Shard: "s1"}, {From: "1000", Shard: "s2"}},
	}}, []string{"s1", "s2"})
	if err != nil {
		log.Fatal(err)
	}
	for _, key := range []string{"999", "1000", "007"} {
		shard, ok := p.Owner(key)
		fmt.Printf("%s: %q, %t\n", key, shard, ok)
	}
	// Output:
	// 999: "s1", true
	// 1000: "s2", true
	// 007: "", false
}

// Halfway through a move, the odd keys are read on s2 and still written on s1.
func ExampleRouting_Compile() {
	const body = `{"epoch": 8, "shards": ["s1"], "placement": {"modulo": {"shards": ["s1"]}},
		"move": {"id": 6, "shards": ["s1", "s2"], "placement": {"modulo": {"shards": ["s1", "s2"]}},
		         "buckets": 1, "reads": [{"from": "s1", "to": "s2", "bucket": 0}]}}`
	var routing placement.Routing
	if err := json.Unmarshal([]byte(body), &routing); err != nil {
		log.Fatal(err)
	}
	routes, err := routing.Compile()
	if err != nil {
		log.Fatal(err)
	}
	for _, key := range []string{"42", "43"} {
		readOn, _ := routes.ReadOwner(key)
		writeOn, _ := routes.WriteOwner(key)
		fmt.Printf("%s: read on %s, write on %s\n", key, readOn, writeOn)
	}
	// Output:
	// 42: read on s1, write on s1
	// 43: read on s2, write on s1
}

func ExampleAsNotOwner() {
	// This is what pgx returns for a write to a key that has moved away.
	err := fmt.Errorf("add an order: %w", &pgconn.PgError{
		Severity: "ERROR", Code: "SS421", Message: "NOT_OWNER: the key belongs to shard s3 as of epoch 8",
	})
	if refusal, ok := placement.AsNotOwner(err); ok {
		fmt.Printf("run it again on %s, and fetch epoch %d or later\n", refusal.Owner, refusal.Epoch)
	}
	// Output: run it again on s3, and fetch epoch 8 or later
}
