package schema

import "strings"

// A row has three keys, and each kind of table derives them in its own way:
//
//	Row        Identity              Record key      Placement key
//	Sharded    shard key, row key    shard key       shard key
//	PerSchema  schema, row key       schema          schema
//	Local      shard, row key        the identity    none
//	Reference  row key               the table       none
//
// The identity tells the row from all others of its table, the record key chooses its partition in Kafka,
// and the placement key chooses its shard. None depends on the placement, which is not ordered with the WAL.

// localPrefix starts a local row's identity. JoinKey never puts '@' after a backslash.
const localPrefix = `\@`

// On gives the table as one shard has it, which the identity of a local row depends on. The version stays the same.
func (t *Table) On(shard string) *Table {
	if !t.HasLocalRows() || t.shard == shard {
		return t
	}
	bound := *t
	bound.shard = shard
	return &bound
}

// Shard is the one that On has bound the table to, if it can have local rows.
func (t *Table) Shard() string { return t.shard }

// HasLocalRows tells whether any row can be local.
func (t *Table) HasLocalRows() bool { return t.Kind == Local || t.NullableKey }

// IsLocal tells whether a Row or Tuple belongs to the shard that it is on.
func (t *Table) IsLocal(row [][]byte) bool {
	return t.Kind == Local || t.NullableKey && row[t.identity[0]] == nil
}

// Identity lists the columns that tell rows apart: the shard key if there is one, then the rest of the row key.
// Local rows of different shards can agree in all of them.
func (t *Table) Identity() []int { return t.identity }

// HasIdentity tells whether a Row or Tuple has a value in each column that its identity needs.
func (t *Table) HasIdentity(row [][]byte) bool {
	for n, i := range t.identity {
		if row[i] == nil && (n > 0 || !t.NullableKey) {
			return false
		}
	}
	return true
}

// AppendIdentity appends the row's identity within its table: its parts as JoinKey joins them, such as 42:7,
// or for a local row the shard and the row key, such as \@s1:7.
func (t *Table) AppendIdentity(dst []byte, row Row) []byte { return t.appendIdentity(dst, row, true) }

// AppendTupleIdentity is AppendIdentity for a row that is still in Postgres text.
func (t *Table) AppendTupleIdentity(dst []byte, tuple Tuple) []byte {
	return t.appendIdentity(dst, tuple, false)
}

func (t *Table) appendIdentity(dst []byte, values [][]byte, inJSON bool) []byte {
	columns := t.identity
	if t.IsLocal(values) {
		dst, columns = append(dst, LocalPrefix(t.shard)...), t.LocalIdentity()
	}
	for n, i := range columns {
		if n > 0 {
			dst = append(dst, keySeparator)
		}
		text := values[i]
		if inJSON {
			text = t.Columns[i].Type.Text(text)
		}
		dst = appendKeyPart(dst, text)
	}
	return dst
}

// LocalIdentity lists the columns that follow the shard in a local row's identity.
func (t *Table) LocalIdentity() []int {
	if t.Kind == Local {
		return t.identity
	}
	return t.identity[1:]
}

// LocalPrefix is how the identities of a shard's local rows start.
func LocalPrefix(shard string) string { return localPrefix + shard + string(keySeparator) }

// SplitIdentity undoes AppendIdentity. The shard is empty unless the row is local, and the parts are then its row key.
func SplitIdentity(identity string) (shard string, parts []string) {
	if rest, local := strings.CutPrefix(identity, localPrefix); local {
		shard, identity, _ = strings.Cut(rest, string(keySeparator))
	}
	return shard, SplitKey(identity)
}

// KeyTuple undoes AppendTupleIdentity: the result has the identity's columns, and NULL in the others. It is nil if no
// row of the table can have an identity of that form.
func (t *Table) KeyTuple(identity string) Tuple {
	shard, parts := SplitIdentity(identity)
	tuple, columns := make(Tuple, len(t.Columns)), t.identity
	if shard != "" {
		columns = t.LocalIdentity()
	}
	for n, i := range columns[:min(len(columns), len(parts))] {
		tuple[i] = []byte(parts[n])
	}
	if !t.HasIdentity(tuple) || string(t.AppendTupleIdentity(nil, tuple)) != identity {
		return nil
	}
	return tuple
}

// IsLocalKey tells whether an identity or a record key has the form of a local row's.
func IsLocalKey(key string) bool { return strings.HasPrefix(key, localPrefix) }

// RecordKey chooses a row's partition. The result may share the tuple's memory.
func (t *Table) RecordKey(tuple Tuple) []byte {
	switch {
	case t.Kind == Reference:
		return []byte(t.Name)
	case t.IsLocal(tuple):
		return t.AppendTupleIdentity(nil, tuple)
	}
	return tuple[t.identity[0]]
}

// RecordKeyOf gives the record key of the row that has an identity.
func (t *Table) RecordKeyOf(identity string) string {
	switch {
	case t.Kind == Reference:
		return t.Name
	case IsLocalKey(identity):
		return identity
	}
	return SplitKey(identity)[0]
}

// PlacementKey is the text by which a placement finds a row's shard. It is nil for a local or a reference row.
func (t *Table) PlacementKey(row Row) []byte {
	if t.ShardKey == "" {
		return nil
	}
	return t.Columns[t.identity[0]].Type.Text(row[t.identity[0]])
}

// PlacementKeyOf is PlacementKey for the row that has an identity.
func (t *Table) PlacementKeyOf(identity string) (key string, placed bool) {
	if t.ShardKey == "" || IsLocalKey(identity) {
		return "", false
	}
	return SplitKey(identity)[0], true
}
