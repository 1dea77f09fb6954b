package reshard

import (
	"context"
	"slices"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
)

// maxDraws is the most values that are skipped by calling nextval. A longer distance takes setval. Over a short one,
// setval could move the sequence back past values that the application has drawn meanwhile.
const maxDraws = 10_000

// minRange is how many values a sequence must have left before it reaches another's, to count as a separate range.
const minRange = 1_000_000

// sequence fills a column of a sharded table, as its identity or in its default.
type sequence struct {
	Table, Column string
	// Name is qualified and quoted.
	Name                         string
	Start, Step, Min, Max, Cache int64
	Writable                     bool
	// Unique is set if the column is in a unique index that lacks the shard key.
	Unique bool
	// At is the value last given out, or the first to come. Only uniqueSequences reads it.
	At int64 `db:"-"`
}

// sequencePair is the sequences that fill the same column on two shards.
type sequencePair struct{ source, destination sequence }

func (c *topology) readSequences(ctx context.Context, shard *source.Shard) ([]sequence, error) {
	shapes := c.tables.copyableOn(shard.Name)
	return pg.All[sequence](ctx, shard, `
		SELECT t.name, attname::text, seqrelid::regclass::text, seqstart, seqincrement, seqmin, seqmax, seqcache,
		       has_sequence_privilege(seqrelid, 'UPDATE') AND has_sequence_privilege(seqrelid, 'SELECT, USAGE'),
		       EXISTS (
		           SELECT FROM pg_index
		           JOIN pg_attribute k ON k.attrelid = indrelid AND k.attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
		           WHERE indrelid = a.attrelid AND indisunique AND indexprs IS NULL
		           GROUP BY indexrelid HAVING bool_or(k.attnum = a.attnum) AND NOT bool_or(k.attname = t.shard_key))
		FROM unnest($1::text[], $2::oid[], $3::text[]) t(name, relation, shard_key)
		JOIN pg_attribute a ON attrelid = relation, LATERAL (
			SELECT objid FROM pg_depend
			WHERE classid = 'pg_class'::regclass AND refclassid = classid
			AND refobjid = attrelid AND refobjsubid = attnum AND deptype = 'i'
			UNION SELECT refobjid FROM pg_attrdef d
			JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid AND refclassid = 'pg_class'::regclass
			WHERE adrelid = attrelid AND adnum = attnum) used(oid)
		JOIN pg_sequence ON seqrelid = used.oid`, namesOf(shapes), oidsOf(shapes), shardKeysOf(shapes))
}

// uniqueSequences returns the Unique sequences, with At.
func (c *topology) uniqueSequences(ctx context.Context, shard *source.Shard) ([]sequence, error) {
	sequences, err := c.readSequences(ctx, shard)
	sequences = slices.DeleteFunc(sequences, func(s sequence) bool { return !s.Unique })
	for i := 0; err == nil && i < len(sequences); i++ {
		err = shard.QueryRow(ctx, "SELECT last_value FROM "+sequences[i].Name).Scan(&sequences[i].At)
	}
	return sequences, err
}

// disjoint tells whether the two never give out the same value, because they are interleaved or have separate ranges.
// The loop finds the greatest common divisor of their steps.
func (p sequencePair) disjoint() bool {
	stride := p.source.Step
	for rest := p.destination.Step; rest != 0; {
		stride, rest = rest, stride%rest
	}
	return (p.source.At-p.destination.At)%stride != 0 || p.source.staysShortOf(p.destination) ||
		p.destination.staysShortOf(p.source)
}

func (s sequence) staysShortOf(other sequence) bool {
	if s.Step < 0 {
		first := max(other.Start, other.At)
		return s.Min > first || (first-s.At)/s.Step >= minRange
	}
	first := min(other.Start, other.At)
	return s.Max < first || (first-s.At)/s.Step >= minRange
}

// pairSequences matches the sequences that fill the same column and count in the same direction.
func pairSequences(src, dst []sequence) (pairs []sequencePair) {
	for _, s := range src {
		for _, d := range dst {
			if s.Table == d.Table && s.Column == d.Column && (s.Step > 0) == (d.Step > 0) {
				pairs = append(pairs, sequencePair{s, d})
			}
		}
	}
	return pairs
}

// advanceSequences keeps the destination from giving out values that the moving rows already have.
func advanceSequences(ctx context.Context, src, dst pg.Querier, pairs []sequencePair) error {
	if len(pairs) == 0 {
		return nil
	}
	var srcNames, dstNames []string
	for _, pair := range pairs {
		srcNames, dstNames = append(srcNames, pair.source.Name), append(dstNames, pair.destination.Name)
	}
	const last = `pg_sequence_last_value(name::regclass)`
	const from = ` FROM unnest($1::text[]) WITH ORDINALITY s(name, n) ORDER BY n`
	goals, err := pg.Column[*int64](ctx, src, `SELECT `+last+from, srcNames)
	if err != nil {
		return err
	}
	reached, err := pg.Column[int64](ctx, dst, `SELECT coalesce(`+last+`, nextval(name::regclass))`+from, dstNames)
	for i := 0; err == nil && i < len(pairs); i++ {
		if goals[i] == nil {
			continue
		}
		switch steps, d := pairs[i].steps(reached[i], *goals[i]), pairs[i].destination; {
		case steps > maxDraws:
			_, err = dst.Exec(ctx, `SELECT setval($1::text::regclass, $2)`, d.Name, reached[i]+steps*d.Step)
		case steps > 0:
			_, err = dst.Exec(ctx, `SELECT count(nextval($1::text::regclass)) FROM generate_series(1, $2::int)`,
				d.Name, steps)
		}
	}
	return err
}

// steps is how many values the destination must skip so that its next one is past the goal. Skipping whole steps keeps
// interleaved sequences (1, 3, 5 and 2, 4, 6) disjoint. A sequence with a range of its own is never moved into
// another's.
func (p sequencePair) steps(reached, goal int64) int64 {
	sign := int64(1)
	if p.destination.Step < 0 {
		sign = -1
	}
	step := sign * p.destination.Step
	ownRange := sign*(p.source.Start-p.destination.Start) >= step && sign*reached < sign*p.source.Start
	if ownRange || goal < p.destination.Min || goal > p.destination.Max {
		return 0
	}
	return sign * (goal - reached) / step
}
