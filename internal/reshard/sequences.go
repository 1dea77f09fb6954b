package reshard

import (
	"context"
	"slices"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
)

// maxDraws is the most values that are drawn one by one. Over a short way setval could step a sequence back
// past values that the application has drawn meanwhile.
const maxDraws = 10_000

// minRange is how many values a sequence must have left before another's START, for the range to count as its own.
const minRange = 1_000_000

// sequence fills a column of a sharded table, as its identity or in its default.
type sequence struct {
	Table, Column string
	// Name is qualified and quoted.
	Name                       string
	Start, Step, Min, Max, Lot int64
	Writable                   bool
	// Unique is set if the column is in a unique index that lacks the shard key.
	Unique bool
	// At is the value last given out, or the first to come. Only uniqueSequences reads it.
	At int64 `db:"-"`
}

type sequencePair struct{ giver, taker sequence }

func (c *course) readSequences(ctx context.Context, shard *source.Shard) ([]sequence, error) {
	shapes := c.tables.carriedOn(shard.Name)
	var keys []string
	for _, shape := range shapes {
		keys = append(keys, shape.ShardKey)
	}
	return pg.All[sequence](ctx, shard, `
		SELECT t.name, attname::text, seqrelid::regclass::text, seqstart, seqincrement, seqmin, seqmax, seqcache,
		       has_sequence_privilege(seqrelid, 'UPDATE') AND has_sequence_privilege(seqrelid, 'SELECT, USAGE'),
		       EXISTS (
		           SELECT FROM pg_index JOIN pg_attribute k ON k.attrelid = indrelid AND k.attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
		           WHERE indrelid = a.attrelid AND indisunique AND indexprs IS NULL
		           GROUP BY indexrelid HAVING bool_or(k.attnum = a.attnum) AND NOT bool_or(k.attname = t.shard_key))
		FROM unnest($1::text[], $2::oid[], $3::text[]) t(name, relation, shard_key)
		JOIN pg_attribute a ON attrelid = relation, LATERAL (
			SELECT objid FROM pg_depend
			WHERE classid = 'pg_class'::regclass AND refclassid = classid AND refobjid = attrelid AND refobjsubid = attnum AND deptype = 'i'
			UNION SELECT refobjid FROM pg_attrdef d JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid AND refclassid = 'pg_class'::regclass
			WHERE adrelid = attrelid AND adnum = attnum) used(oid)
		JOIN pg_sequence ON seqrelid = used.oid`, namesOf(shapes), oidsOf(shapes), keys)
}

// uniqueSequences are those whose values no two tenants of a shard may share.
func (c *course) uniqueSequences(ctx context.Context, shard *source.Shard) ([]sequence, error) {
	sequences, err := c.readSequences(ctx, shard)
	sequences = slices.DeleteFunc(sequences, func(s sequence) bool { return !s.Unique })
	for i := 0; err == nil && i < len(sequences); i++ {
		err = shard.QueryRow(ctx, "SELECT last_value FROM "+sequences[i].Name).Scan(&sequences[i].At)
	}
	return sequences, err
}

// apart tells whether the two take turns, or have ranges of their own.
func (p sequencePair) apart() bool {
	stride := p.giver.Step
	for rest := p.taker.Step; rest != 0; {
		stride, rest = rest, stride%rest
	}
	return (p.giver.At-p.taker.At)%stride != 0 || p.giver.staysShortOf(p.taker) || p.taker.staysShortOf(p.giver)
}

func (s sequence) staysShortOf(other sequence) bool {
	if s.Step < 0 {
		first := max(other.Start, other.At)
		return s.Min > first || (first-s.At)/s.Step >= minRange
	}
	first := min(other.Start, other.At)
	return s.Max < first || (first-s.At)/s.Step >= minRange
}

func pairSequences(giver, taker []sequence) (pairs []sequencePair) {
	for _, g := range giver {
		for _, t := range taker {
			if g.Table == t.Table && g.Column == t.Column && g.Step > 0 == (t.Step > 0) {
				pairs = append(pairs, sequencePair{g, t})
			}
		}
	}
	return pairs
}

// advanceSequences keeps the taker from giving out values that the moving rows already have.
func advanceSequences(ctx context.Context, giver, taker pg.Querier, pairs []sequencePair) error {
	if len(pairs) == 0 {
		return nil
	}
	var giverNames, takerNames []string
	for _, pair := range pairs {
		giverNames, takerNames = append(giverNames, pair.giver.Name), append(takerNames, pair.taker.Name)
	}
	const last = `pg_sequence_last_value(name::regclass)`
	const from = ` FROM unnest($1::text[]) WITH ORDINALITY s(name, n) ORDER BY n`
	goals, err := pg.Column[*int64](ctx, giver, `SELECT `+last+from, giverNames)
	if err != nil {
		return err
	}
	reached, err := pg.Column[int64](ctx, taker, `SELECT coalesce(`+last+`, nextval(name::regclass))`+from, takerNames)
	for i := 0; err == nil && i < len(pairs); i++ {
		if goals[i] == nil {
			continue
		}
		switch steps, t := pairs[i].steps(reached[i], *goals[i]), pairs[i].taker; {
		case steps > maxDraws:
			_, err = taker.Exec(ctx, `SELECT setval($1::text::regclass, $2)`, t.Name, reached[i]+steps*t.Step)
		case steps > 0:
			_, err = taker.Exec(ctx, `SELECT count(nextval($1::text::regclass)) FROM generate_series(1, $2::int)`, t.Name, steps)
		}
	}
	return err
}

// steps is how many values the taker must skip so that its next is past the goal. Whole steps keep shards that
// take turns (1, 3, 5 and 2, 4, 6) apart. A shard that has a range of its own is not moved into another's.
func (p sequencePair) steps(reached, goal int64) int64 {
	sign := int64(1)
	if p.taker.Step < 0 {
		sign = -1
	}
	step := sign * p.taker.Step
	ownRange := sign*(p.giver.Start-p.taker.Start) >= step && sign*reached < sign*p.giver.Start
	if ownRange || goal < p.taker.Min || goal > p.taker.Max {
		return 0
	}
	return sign * (goal - reached) / step
}
