package sink

import (
	"fmt"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema"
)

// Keying records what a view's identities start with: which shard key, or none for a reference table.
//
// A view can follow a change of the row key, since the backfill writes the new identities and its sweep removes the
// old. It cannot follow a change of the shard key, which also picks the Kafka partition. An old and a new row could
// then have one identity in two partitions, whose versions cannot be compared. So such a view is rebuilt.
// Local rows are exempt, since their identities never look like those of other rows.
type Keying struct {
	Reference bool `json:"reference,omitempty"`
	// ShardKey lists the names that the shard key has had. There are none if the table had no shard key.
	ShardKey []string `json:"shard_key,omitempty"`
}

// KeyingOf gives the Keying of a view that is planned for these shapes, or nil if there are none.
func KeyingOf(shapes []*schema.Table) *Keying {
	if len(shapes) == 0 {
		return nil
	}
	k := &Keying{Reference: shapes[0].Kind == schema.Reference}
	for _, shape := range shapes {
		if shape.ShardKey != "" {
			k.ShardKey = append(k.ShardKey, shape.Columns[shape.Identity()[0]].Names()...)
		}
	}
	k.ShardKey = lists.Union(k.ShardKey)
	return k
}

// check gives Rekeyed if a shape's identities could be mistaken for those that the view holds. A nil Keying takes any.
func (k *Keying) check(shape *schema.Table) error {
	switch {
	case k == nil:
	case k.Reference && shape.Kind != schema.Reference:
		return Rekeyed(fmt.Sprintf("table %s is no longer a reference table", shape.Name))
	case !k.Reference && shape.Kind == schema.Reference:
		return Rekeyed(fmt.Sprintf("table %s is now a reference table", shape.Name))
	case shape.ShardKey != "" && !shape.Columns[shape.Identity()[0]].Among(k.ShardKey):
		return Rekeyed(fmt.Sprintf("table %s has a new shard key, %q", shape.Name, shape.ShardKey))
	}
	return nil
}

// Rekeyed is the CannotFollow of a view whose rows are stored under another key than the table now has.
// The running pipeline rebuilds such a view by itself.
func Rekeyed(cause string) CannotFollow { return CannotFollow(cause + rekeyedFix) }

// IsRekeyed tells whether the reason for a pause came from Rekeyed. A checkpoint stores only the reason's text.
func IsRekeyed(reason string) bool { return strings.HasSuffix(reason, rekeyedFix) }

const rekeyedFix = ": `shardstream run` rebuilds it once every shard has the new key"
