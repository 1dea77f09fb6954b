package replica

import (
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink"
)

// refuseLossy keeps a move from changing a row's bytes. It looks at overwritten changes too, since a lossy key has the
// same text as another row's. A reference table keeps its originals, so its copies may have a character's other code.
func (r *Replica) refuseLossy(changes []*sink.Change) error {
	for _, c := range changes {
		if c.Lossy && r.Kind == MoveKind {
			return source.LossyText(c.Table.Name, pg.Encoding(c.Encoding))
		}
	}
	return nil
}

// carried returns the changes to write to a shard with an encoding, or refuses a row that would not arrive as it is.
// A substitute stands for a byte of the source's encoding, and so means nothing in another. See pg.Encoding.
func (r *Replica) carried(changes []*sink.Change, encoding pg.Encoding) ([]*sink.Change, error) {
	var absent []*sink.Change
	for _, c := range changes {
		switch {
		case pg.Encoding(c.Encoding) == encoding:
		case c.After != nil:
			hasSubstitute := func(value []byte) bool { return pg.HasSubstitute(string(value)) }
			if i := slices.IndexFunc(c.After, hasSubstitute); i >= 0 {
				return nil, source.Problem{
					Cause: fmt.Sprintf("column %q of table %s on shard %s has a character that the encoding of "+
						"shard %s lacks", c.Table.Columns[i].Name, c.Table.Name, c.Source, r.shard.Name),
					Fix: "cancel any move and change the value, or give the shards the same encoding",
				}
			}
		case pg.HasSubstitute(string(c.Table.AppendIdentity(nil, c.Before))):
			absent = append(absent, c) // the row was never written here, and its key could be another row's
		}
	}
	if len(absent) == 0 {
		return changes, nil
	}
	return without(changes, func(c *sink.Change) bool { return slices.Contains(absent, c) }), nil
}
