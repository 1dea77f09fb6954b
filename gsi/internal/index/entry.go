package index

import (
	"strings"

	"github.com/shardstream/shardstream/schema"
)

// Entry is what an index stores of a row. Only this file knows its format; all other code treats it as opaque text.
//
// It is the members of a JSON object without the braces, so that an answer can take it in with no parsing:
//
//	"shard_key":"42","key":{"order_id":"7"},"include":{"status":"paid"}
//
// Stores hold entries that earlier releases wrote, so the format cannot change.
type Entry string

const noShardKey = `"shard_key":null`

// AppendEntry appends a row's Entry.
func (p *Projection) AppendEntry(dst []byte, row schema.Row) []byte {
	if p.Table.ShardKey == "" || p.Table.IsLocal(row) {
		dst = append(dst, noShardKey...)
	} else {
		dst = schema.AppendString(append(dst, `"shard_key":`...), p.Table.PlacementKey(row))
	}
	dst = append(dst, `,"key":{`...)
	for n, i := range p.primary {
		c := &p.Table.Columns[i]
		dst = schema.AppendString(appendMember(dst, n, c.Name), c.Type.Text(row[i]))
	}
	dst = append(dst, `},"include":{`...)
	for n, i := range p.include {
		if i < 0 {
			dst = append(appendMember(dst, n, p.Index.Include[n]), "null"...)
		} else {
			dst = appendValue(appendMember(dst, n, p.Index.Include[n]), p.Table.Columns[i].Type, row[i])
		}
	}
	return append(dst, '}')
}

// PrimaryKeySQL gives an SQL expression for the primary key of an entry's row, as a JSON object.
func PrimaryKeySQL(entry string) string { return `('{' || ` + entry + ` || '}')::json -> 'key'` }

// Match is a row that has a key which was looked up.
type Match struct {
	Shard string
	// ShardKey means nothing unless the match HasShardKey.
	ShardKey string
	// ID orders a key's matches. It is the row's identity, or its hash if that is long. LongID then has the identity.
	ID, LongID string
	// Table is empty unless the index lists its tables under from, and Sort unless it is ordered.
	Table, Sort string
	Entry       Entry
	// Row is from AppendRow. It is nil unless the row was read from its shard.
	Row []byte
}

// MatchBytes is about what a match takes in memory, besides its Entry and its Row.
const MatchBytes = 200

// HasShardKey is false for a local or a reference row, which belongs to no tenant.
func (m *Match) HasShardKey() bool { return !strings.HasPrefix(string(m.Entry), noShardKey) }

// AppendJSON appends the match as the API gives it.
func (m *Match) AppendJSON(dst []byte) []byte {
	dst = append(schema.AppendString(append(dst, `{"shard":`...), m.Shard), ',')
	if m.Table != "" {
		dst = append(schema.AppendString(append(dst, `"table":`...), m.Table), ',')
	}
	dst = append(dst, m.Entry...)
	if m.Row != nil {
		dst = append(append(dst, `,"row":`...), m.Row...)
	}
	return append(dst, '}')
}
