package placement

import (
	"crypto/sha256"
	"fmt"
)

// MaxBuckets is the most buckets that a move can have.
const MaxBuckets = 256

// Routing says which shard owns each key during one epoch. It is the body of GET /v1/placement.
type Routing struct {
	// Pipeline is the configuration's name. Only the API sets it.
	Pipeline string `json:"pipeline,omitempty" db:"-"`
	// Epoch rises with every change. It is 0 for a placement that has not been recorded.
	Epoch int64 `json:"epoch"`
	// Shards are the shards that existed when Spec was recorded. One that is added later gets no keys until a move.
	Shards []string `json:"shards"`
	// Spec is nil if rows belong to the shard that they came from.
	Spec *Spec `json:"placement"`
	Move *Move `json:"move,omitempty"`
}

// Move is a change of placement that is under way. A key that Spec puts on another shard stays with its old owner until
// its Unit is in Reads or Writes. Units are listed rather than keys, so that keys created during the move are covered.
type Move struct {
	// ID is the epoch at which the move started.
	ID      int64    `json:"id"`
	Shards  []string `json:"shards"`
	Spec    Spec     `json:"placement"`
	Buckets int      `json:"buckets"`
	// Reads are the units that are read on their new shard. Writes are those that are both written and read there.
	Reads  []Unit `json:"reads,omitempty"`
	Writes []Unit `json:"writes,omitempty"`
}

// Unit is a set of keys that are cut over together: those of one bucket that go from one shard to another.
type Unit struct {
	From   string `json:"from"`
	To     string `json:"to"`
	Bucket int    `json:"bucket"`
}

func (u Unit) String() string { return fmt.Sprintf("%s>%s/%d", u.From, u.To, u.Bucket) }

// bucketOf is the last byte of the key's SHA-256, modulo the number of buckets.
func bucketOf(key string, buckets int) int {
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
	routes.buckets = r.Move.Buckets
	if routes.buckets < 1 || routes.buckets > MaxBuckets {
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

// ReadOwner names the shard to read the key from. ok is false if the key is not placed, as in Placement.Owner.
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

// Unit gives the key's unit. moving is false unless an open move takes the key to another shard.
func (r *Routes) Unit(key string) (unit Unit, moving bool) {
	to, hasNext := r.next.Owner(key)
	from, hasBase := r.base.Owner(key)
	if !hasNext || !hasBase || from == to {
		return Unit{}, false
	}
	return Unit{from, to, bucketOf(key, r.buckets)}, true
}

// KeyType returns the kind of key that the placement places.
func (r *Routes) KeyType() KeyType { return r.base.KeyType() }

// CheckKey explains why the key is not of the kind that the placement places, or returns nil if it is.
func (r *Routes) CheckKey(key string) error { return r.base.CheckKey(key) }

// OwnerCheckSchema names the Postgres schema that holds the function require_owner(key) on every shard. Any role may
// call that function.
func OwnerCheckSchema(pipeline string) string { return "shardstream__app_" + pipeline }
