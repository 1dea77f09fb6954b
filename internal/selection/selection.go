// Package selection decides which of a table's rows a view holds (where.go), and hides values from it (mask.go).
//
// The consumer applies a view's Selection before the target sees a change or a shape, and so do verify and the audit.
// A target therefore needs no code for either.
package selection

import (
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema"
)

// Selection is as a view records it. The zero value takes every row as it is.
type Selection struct {
	Where Where `json:"where,omitempty"`
	Mask  Mask  `json:"mask,omitempty"`
	// KeyID tells apart the keys of the hashes. It is empty unless Mask has one.
	KeyID string `json:"key_id,omitempty"`
}

// New gives the Selection of an entry in the configuration.
func New(where Where, mask Mask, key string) Selection {
	s := Selection{}
	if len(where) > 0 {
		s.Where = where
	}
	if len(mask) > 0 {
		s.Mask = mask
	}
	if mask.Hashes() {
		s.KeyID = KeyID(key)
	}
	return s
}

// IsZero tells whether the selection changes nothing.
func (s Selection) IsZero() bool { return len(s.Where)+len(s.Mask) == 0 }

// Selector is a Selection that is bound to one shape. It is safe for concurrent use.
type Selector struct {
	Filter
	// Table is the shape that the view sees. It may be bound to any shard.
	Table *schema.Table
	// sources is nil unless a column is masked. It then has an item for each column of Table.
	sources []source
	hasher  *hasher
}

// Bind fails, naming the fix, if the selection cannot be applied to the shape's rows. key is the configuration's.
func (s Selection) Bind(table *schema.Table, key string) (_ *Selector, err error) {
	selector := &Selector{}
	if selector.Filter, err = s.Where.Bind(table); err != nil {
		return nil, err
	}
	if s.KeyID != "" {
		if s.KeyID != KeyID(key) {
			return nil, errOtherKey
		}
		selector.hasher = newHasher(key)
	}
	selector.Table, selector.sources, err = s.Mask.bind(table)
	return selector, err
}

// Check fails, naming the fix, if the selection does not fit one of a table's shapes. If it was written for that very
// table, and not for a pattern, the table must also have each column of the mask, since a typo would hide nothing.
// Either way, a column that one shape has must be in all, or it could be there under another name.
func (s Selection) Check(shapes []*schema.Table, exact bool) error {
	for _, table := range shapes {
		if _, err := (Selection{Where: s.Where, Mask: s.Mask}).Bind(table, ""); err != nil {
			return err
		}
	}
	for _, name := range lists.Keys(s.Mask) {
		having := lists.Filter(shapes, func(table *schema.Table) bool { return table.Find(name) >= 0 })
		switch {
		case len(having) == 0 && exact:
			return fmt.Errorf("mask: there is no captured column %q: correct the name, or remove it", name)
		case len(having) > 0 && len(having) < len(shapes):
			return fmt.Errorf("mask: some shards or tenants lack the column %q, and may have it under another name: "+
				"finish the migration, and mask the column by its present name", name)
		}
	}
	return nil
}

// Shapes gives the shapes as the view sees them. It leaves out any that cannot be masked, whose rows it never gets.
func (s Selection) Shapes(shapes []*schema.Table) []*schema.Table {
	if len(s.Mask) == 0 {
		return shapes
	}
	return slices.DeleteFunc(lists.Map(shapes, func(table *schema.Table) *schema.Table {
		masked, _, _ := s.Mask.bind(table)
		return masked
	}), func(masked *schema.Table) bool { return masked == nil })
}
