package placement

import (
	"crypto/sha256"
	"fmt"
)

// MaxBuckets is the most buckets that a move can have.
const MaxBuckets = 256

// Routing is one epoch of ownership. It is the body of GET /v1/placement.
type Routing struct {
	// Pipeline is the configuration's name. Only the API sets it.
	Pipeline string `json:"pipeline,omitempty" db:"-"`
	// Epoch rises with every change. It is 0 for a placement that has not been recorded.
	Epoch int64 `json:"epoch"`
	// Shards are those that Spec was made over. One that is added later gets no keys until a move.
	Shards []string `json:"shards"`
	// Spec is nil if rows belong to the shard that they came from.
	Spec *Spec `json:"placement"`
	Move *Move `json:"move,omitempty"`
}

// Move is a change of placement under way. A key that it places elsewhere stays with its old owner
// until its Unit is listed, which also covers keys that first appear during the move.
type Move struct {
	// ID is the epoch at which the move started.
	ID      int64    `json:"id"`
	Shards  []string `json:"shards"`
	Spec    Spec     `json:"placement"`
	Buckets int      `json:"buckets"`
	// Reads are the units that are read on their new shard, and Writes those that are written, and so also read, there.
	Reads  []Unit `json:"reads,omitempty"`
	Writes []Unit `json:"writes,omitempty"`
}

// Unit is the keys that change hands in one cutover: those of one bucket that go from one shard to another.
type Unit struct {
	From   string `json:"from"`
	To     string `json:"to"`
	Bucket int    `json:"bucket"`
}

func (u Unit) String() string { return fmt.Sprintf("%s>%s/%d", u.From, u.To, u.Bucket) }

// Bucket is the last byte of the key's SHA-256, modulo the number of buckets.
func Bucket(key string, buckets int) int {
	return int(sha256.Sum256([]byte(key))[sha256.Size-1]) % buckets
}

// Routes is a compiled Routing. It is immutable and safe for concurrent use.
type Routes struct {
	base, next    *Placement
	buckets       int
	reads, writes map[Unit]bool
}

// Compile checks the routing and prepares it for look-ups.
func (r Routing) Compile() (routes *Routes, err error) {
	routes = &Routes{reads: map[Unit]bool{}, writes: map[Unit]bool{}}
	if r.Spec != nil {
		if routes.base, err = New(*r.Spec, r.Shards); err != nil {
			return nil, err
		}
	}
	if r.Move == nil {
		return routes, nil
	}
	if routes.buckets = r.Move.Buckets; routes.buckets < 1 || routes.buckets > MaxBuckets {
		return nil, fmt.Errorf("a move has 1 to %d buckets, not %d", MaxBuckets, routes.buckets)
	}
	if routes.next, err = New(r.Move.Spec, r.Move.Shards); err != nil {
		return nil, err
	}
	for _, unit := range r.Move.Reads {
		routes.reads[unit] = true
	}
	for _, unit := range r.Move.Writes {
		routes.reads[unit], routes.writes[unit] = true, true
	}
	return routes, nil
}

// ReadOwner names the shard to read the key from. When ok is false no placement says, as for Placement.Owner.
func (r *Routes) ReadOwner(key string) (shard string, ok bool) { return r.owner(key, r.reads) }

// WriteOwner names the one shard that accepts writes for the key.
func (r *Routes) WriteOwner(key string) (shard string, ok bool) { return r.owner(key, r.writes) }

func (r *Routes) owner(key string, switched map[Unit]bool) (string, bool) {
	if len(switched) > 0 {
		if unit, moving := r.Unit(key); moving && switched[unit] {
			return unit.To, true
		}
	}
	return r.base.Owner(key)
}

// Unit gives the key's unit, if the open move takes the key to another shard.
func (r *Routes) Unit(key string) (unit Unit, moving bool) {
	to, hasNext := r.next.Owner(key)
	from, hasBase := r.base.Owner(key)
	if !hasNext || !hasBase || from == to {
		return Unit{}, false
	}
	return Unit{from, to, Bucket(key, r.buckets)}, true
}

// CheckKey explains why the key is not of the kind that the placement places, or returns nil if it is.
func (r *Routes) CheckKey(key string) error { return r.base.CheckKey(key) }

// OwnerCheckSchema is the schema, on every shard, whose function require_owner(key) any role may call.
func OwnerCheckSchema(pipeline string) string { return "shardstream__app_" + pipeline }
