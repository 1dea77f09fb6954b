package sinktest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

const (
	seedVariable = "SHARDSTREAM_TEST_SEED"
	historySteps = 250
	// historyWrites bounds the number of batches, each of which can cost a store a refresh or a part.
	historyWrites = 8
	maxCrashes    = 4
)

// randomHistory gives the same history whatever the number of partitions.
// With more than one, batches are small and crash.
func randomHistory(partitions int) func(*pipeline) {
	return func(p *pipeline) {
		seed := uint64(1)
		if text := os.Getenv(seedVariable); text != "" {
			var err error
			seed, err = strconv.ParseUint(text, 10, 64)
			require.NoError(p.t, err)
		}
		p.t.Logf("%s=%d", seedVariable, seed)
		random := rand.New(rand.NewPCG(seed, 0))
		records, rows := history(random, &shard{Source: p.a, firstMerchant: 1}, &shard{Source: p.b, firstMerchant: 4})
		for chunk := range slices.Chunk(records, len(records)/historyWrites+1) {
			p.Write(chunk...)
			if random.IntN(3) == 0 {
				p.Write(chunk[random.IntN(len(chunk)):]...)
			}
		}
		if partitions > 1 {
			p.consumeWithCrashes(random)
		}
		p.CatchUp(p.target)
		p.expect(rows...)
		if p.a.Shape != nil {
			p.expectAudited(rows...)
		}
	}
}

func (p *pipeline) consumeWithCrashes(random *rand.Rand) {
	for range maxCrashes {
		batches, stored := 1+random.IntN(4), random.IntN(2) == 0
		err := p.Consume(Tap{Target: p.target, MaxBytes: 1 << random.IntN(14),
			Instead: func(ctx context.Context, batch *sink.Batch) error {
				batches--
				if batches >= 0 {
					return p.target.Apply(ctx, batch)
				}
				if !stored {
					return p.crash(ctx, batch)
				}
				if err := p.target.Apply(ctx, batch); err != nil {
					return err
				}
				return errCrash
			}})
		if !errors.Is(err, errCrash) {
			require.NoError(p.t, err)
		}
	}
}

// history gives what the shards publish, and the rows that they end with.
func history(random *rand.Rand, shards ...*shard) (records []Record, rows []Row) {
	for range historySteps {
		records = append(records, shards[random.IntN(len(shards))].step(random)...)
	}
	for _, s := range shards {
		for s.loading {
			records = append(records, s.load())
		}
		rows = append(rows, s.rows...)
	}
	return records, rows
}

// shard models a database and its reader.
type shard struct {
	*Source
	firstMerchant int64
	rows          []Row

	backfill int64
	loading  bool
	// unread is what the open backfill has yet to publish.
	unread []Row
}

func (s *shard) step(random *rand.Rand) []Record {
	row := Row{
		Merchant: s.firstMerchant + random.Int64N(3), Order: random.Int64N(8),
		Email: fmt.Sprintf("u%d@example.com", random.IntN(4)), Note: []string{"", "new", "paid"}[random.IntN(3)],
	}
	row = s.own(row)
	switch n := random.IntN(100); {
	case n < 1:
		s.rows, s.unread = nil, nil
		return []Record{s.Truncate(Orders)}
	case n < 5 && !s.loading:
		return []Record{s.begin(random, row)}
	case n < 35 && s.loading:
		return []Record{s.load()}
	case n < 45:
		return s.write(random, row).Pieces(3)
	}
	return []Record{s.write(random, row)}
}

// own makes a row fit the shard's shape. Where the shard key can be NULL, it is for the first merchant's rows.
func (s *shard) own(row Row) Row {
	switch table := s.orders(row); {
	case table.Kind == schema.PerSchema:
		row.Merchant, row.Home = 0, fmt.Sprint("Tenant:", row.Merchant)
	case table.Kind == schema.Local, table.NullableKey && row.Merchant == s.firstMerchant:
		row.Merchant, row.Home = 0, s.Name
	}
	return row
}

func (s *shard) identity(row Row) string {
	table := s.orders(row).On(s.Name)
	return string(table.AppendTupleIdentity(nil, row.Tuple(table)))
}

func (s *shard) sameAs(row Row) func(Row) bool {
	identity := s.identity(row)
	return func(other Row) bool { return s.identity(other) == identity }
}

func (s *shard) write(random *rand.Rand, row Row) Record {
	s.unread = slices.DeleteFunc(s.unread, s.sameAs(row))
	i := slices.IndexFunc(s.rows, s.sameAs(row))
	if i < 0 {
		s.rows = append(s.rows, row)
		return s.Insert(row)
	}
	before := s.rows[i]
	switch random.IntN(4) {
	case 0:
		s.rows = slices.Delete(s.rows, i, i+1)
		return s.Delete(before)
	case 1:
		row = before
	}
	s.rows[i] = row
	return s.Update(before, row)
}

// begin changes one row behind the stream's back, and opens the backfill that heals it.
func (s *shard) begin(random *rand.Rand, row Row) Record {
	s.rows = slices.DeleteFunc(s.rows, s.sameAs(row))
	if random.IntN(2) == 0 {
		s.rows = append(s.rows, row)
	}
	s.backfill, s.loading, s.unread = s.backfill+1, true, slices.Clone(s.rows)
	var scope schema.Scope
	table := s.orders(row)
	key, placed := table.PlacementKeyOf(s.identity(row))
	if random.IntN(2) == 0 && placed {
		scope.Keys = []string{key}
		s.unread = slices.DeleteFunc(s.unread, func(r Row) bool { return table.RecordKeyOf(s.identity(r)) != key })
	}
	return s.Begin(s.backfill, table, scope)
}

func (s *shard) load() Record {
	if len(s.unread) == 0 {
		s.loading = false
		return s.Sweep(s.backfill)
	}
	row := s.unread[0]
	s.unread = s.unread[1:]
	return s.Read(s.backfill, row)
}
