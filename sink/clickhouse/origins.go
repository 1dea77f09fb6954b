package clickhouse

import (
	"github.com/ClickHouse/clickhouse-go/v2/ext"

	"github.com/shardstream/shardstream/sink"
)

const originColumns = "_version, _partition, _source, _key"

// origins holds, for each entry of a block, which change of which row it comes from. All but the identity are stored
// with the entry, as originColumns.
type origins struct {
	version, partition, source, key, identity *vector
	scratch                                   []byte
}

func newOrigins() origins {
	return origins{
		version: newVector(simpleTypes["UInt64"]), partition: newVector(simpleTypes["UInt32"]),
		source: stringVector(), key: stringVector(), identity: stringVector(),
	}
}

func (s *origins) vectors() []*vector {
	return []*vector{s.version, s.partition, s.source, s.key, s.identity}
}

// add records a change, and gives roughly how many bytes that took.
func (s *origins) add(change *sink.Change) int {
	const fixedBytes = 16
	for _, v := range s.vectors() {
		v.startPageIfFull()
	}
	s.version.addInt(change.Version)
	s.partition.addInt(int64(change.Partition))
	addString(s.source, change.Source)
	addString(s.key, change.Key)
	s.scratch = change.Table.AppendIdentity(s.scratch[:0], change.Row())
	addString(s.identity, s.scratch)
	return fixedBytes + len(change.Source) + len(change.Key) + len(s.scratch)
}

// table makes the external table "batch", with the originColumns as c0 to c3 and the other vectors from c4 on.
func (s *origins) table(others ...*vector) *ext.Table {
	return external("batch", append([]*vector{s.version, s.partition, s.source, s.key}, others...)...)
}
