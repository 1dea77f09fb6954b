package reshard

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/internal/source"
)

// maxDraws is the most values that are skipped by calling nextval. A longer distance takes setval. Over a short one,
// setval could move the sequence back past values that the application has drawn meanwhile.
const maxDraws = 10_000

// minRange is how many values a sequence must have left before it reaches another's, to count as a separate range.
const minRange = 1_000_000

// sequence is one that may number the rows of a copied table. A trigger, a function or the application can call any, so
// that is every sequence but those which are seen to fill only other tables' columns.
type sequence struct {
	// Table and Column are what it fills, by an identity, a default, a domain's default or OWNED BY. A sequence is
	// listed once for each such column, or once with neither.
	Table, Column string
	// Name is as in SQL.
	Name                         string
	Start, Step, Min, Max, Cache int64
	Writable, Used               bool
	// Unique is set if the column is in a unique index that lacks the shard key.
	Unique bool
	// At is the value last given out, or the first to come. Only checkSequences reads it.
	At int64 `db:"-"`
}

// sequencePair is the sequences that play the same part on two shards.
type sequencePair struct{ source, destination sequence }

const sequencesSQL = `
WITH fills(sequence, relation, number) AS (
	SELECT objid, refobjid, refobjsubid FROM pg_depend JOIN pg_sequence ON seqrelid = objid
	JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
	WHERE classid = 'pg_class'::regclass AND refclassid = classid AND NOT atthasdef
	UNION SELECT refobjid, adrelid, adnum FROM pg_attrdef d
	JOIN pg_depend ON classid = d.tableoid AND objid = d.oid AND refclassid = 'pg_class'::regclass
	UNION SELECT refobjid, attrelid, attnum FROM pg_depend JOIN pg_sequence ON seqrelid = refobjid
	JOIN pg_attribute ON atttypid = objid AND NOT atthasdef
	WHERE classid = 'pg_type'::regclass AND refclassid = 'pg_class'::regclass),
filled AS (
	SELECT sequence, t.name, attname, EXISTS (
		SELECT FROM pg_index
		JOIN pg_attribute k ON k.attrelid = indrelid AND k.attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
		WHERE indrelid = a.attrelid AND indisunique AND indexprs IS NULL
		GROUP BY indexrelid HAVING bool_or(k.attnum = a.attnum) AND NOT bool_or(k.attname = t.shard_key)) AS is_unique
	FROM unnest($1::text[], $2::oid[], $3::text[]) t(name, relation, shard_key) JOIN fills USING (relation)
	JOIN pg_attribute a ON (attrelid, attnum) = (relation, number))
SELECT coalesce(name, ''), coalesce(attname, '')::text, seqrelid::regclass::text,
       seqstart, seqincrement, seqmin, seqmax, seqcache, writable,
       CASE WHEN writable THEN pg_sequence_last_value(seqrelid) IS NOT NULL ELSE true END, coalesce(is_unique, false)
FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid JOIN pg_namespace n ON n.oid = relnamespace
LEFT JOIN filled ON sequence = seqrelid, LATERAL (
	SELECT has_sequence_privilege(seqrelid, 'UPDATE') AND has_sequence_privilege(seqrelid, 'SELECT')
	       AND has_schema_privilege(n.oid, 'USAGE') AS writable) rights
WHERE name IS NOT NULL OR nspname !~ '^(pg_|shardstream_)'
	AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e')
	AND (seqrelid NOT IN (SELECT sequence FROM fills WHERE coalesce(pg_partition_root(relation), relation) <> ALL ($2))
	     OR EXISTS (SELECT FROM pg_proc WHERE oid >= 16384 AND strpos(lower(prosrc), lower(relname)) > 0)
	     OR EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND refobjid = c.oid))
ORDER BY 3, 1, 2`

func (c *topology) readSequences(ctx context.Context, shard *source.Shard) ([]sequence, error) {
	shapes := c.tables.copyableOn(shard.Name)
	return pg.All[sequence](ctx, shard, sequencesSQL, namesOf(shapes), oidsOf(shapes), shardKeysOf(shapes))
}

// checkSequences finds the sequences from which a moved tenant could get a number that it already has, and those that
// would make its rows conflict with another tenant's.
func (c *integrityCheck) checkSequences(ctx context.Context, shard *source.Shard) error {
	ours, err := c.carriedSequences(ctx, shard)
	if err != nil {
		return err
	}
	return c.eachDestination(shard, func(peer *source.Shard) error {
		theirs, err := c.carriedSequences(ctx, peer)
		if err != nil {
			return err
		}
		for _, s := range ours {
			if s.Column == "" && s.Used && !slices.ContainsFunc(theirs, s.matches) {
				c.report(precondition.MoveSequences.Failed(fmt.Sprintf(
					"shard %s lacks sequence %s, which may have numbered the moving rows", peer.Name, s.Name),
					"create it there, or pass --leave %s if it has not", s.Name))
			}
		}
		for _, pair := range matchSequences(ours, theirs) {
			if err := c.checkSequencePair(ctx, shard, peer, pair); err != nil {
				return err
			}
		}
		return nil
	})
}

// carriedSequences omits those that are meant to stay behind.
func (c *integrityCheck) carriedSequences(ctx context.Context, shard *source.Shard) ([]sequence, error) {
	all, err := c.readSequences(ctx, shard)
	isLeft := func(s sequence) bool { return s.Column == "" && slices.Contains(c.leave, s.Name) }
	return slices.DeleteFunc(all, isLeft), err
}

func (c *integrityCheck) checkSequencePair(ctx context.Context, shard, peer *source.Shard, pair sequencePair) error {
	ends := []struct {
		*sequence
		shard *source.Shard
	}{{&pair.source, shard}, {&pair.destination, peer}}
	for _, end := range ends {
		if !end.Writable {
			c.report(precondition.MoveSequences.Failed(
				fmt.Sprintf("shard %s: this role may not advance sequence %s", end.shard.Name, end.Name),
				"GRANT SELECT, UPDATE ON SEQUENCE %s to it%s", end.Name, end.leaveHint()))
			return nil
		}
		if err := end.shard.QueryRow(ctx, "SELECT last_value FROM "+end.Name).Scan(&end.At); err != nil {
			return err
		}
	}
	if pair.disjoint() {
		return nil
	}
	if s := pair.source; s.Unique {
		names := lists.Union([]string{shard.Name, peer.Name})
		c.report(precondition.MoveSequences.Failed(fmt.Sprintf(
			"table %s: column %q is unique without the shard key, and %s and %s draw the same values for it",
			s.Table, s.Column, names[0], names[1]),
			"make the shard key part of the constraint, or ALTER SEQUENCE %s on each shard to take turns "+
				"(INCREMENT BY, RESTART) or to have a range of its own (START, RESTART)", s.Name))
	}
	// Advancing a sequence does not reach the values that sessions have cached. Altering it discards them.
	for _, end := range ends {
		if end.Cache > 1 {
			c.report(precondition.MoveSequences.Failed(fmt.Sprintf(
				"shard %s: sessions cache values of sequence %s, and could give out one that a moved row has",
				end.shard.Name, end.Name), "ALTER SEQUENCE %s CACHE 1 for the move%s", end.Name, end.leaveHint()))
		}
	}
	return nil
}

func (s sequence) leaveHint() string {
	if s.Column != "" {
		return ""
	}
	return ", or pass --leave " + s.Name + " if it numbers no row that moves"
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

// matches tells whether another shard's sequence fills the same column or has the same name, and counts the same way.
func (s sequence) matches(other sequence) bool {
	sameColumn := s.Column != "" && s.Table == other.Table && s.Column == other.Column
	return (sameColumn || s.Name == other.Name) && (s.Step > 0) == (other.Step > 0)
}

func matchSequences(src, dst []sequence) (pairs []sequencePair) {
	for _, s := range src {
		for _, d := range lists.Filter(dst, s.matches) {
			pairs = append(pairs, sequencePair{s, d})
		}
	}
	return pairs
}

// pairSequences lists the pairs to advance, each once. checkSequences has made sure that no other matters.
func pairSequences(src, dst []sequence) []sequencePair {
	seen := map[[2]string]bool{}
	return lists.Filter(matchSequences(src, dst), func(pair sequencePair) bool {
		names := [2]string{pair.source.Name, pair.destination.Name}
		repeated := seen[names]
		seen[names] = true
		return !repeated && pair.source.Writable && pair.destination.Writable
	})
}

// advanceSequences keeps the destination from giving out values that the moving rows already have.
func advanceSequences(ctx context.Context, src, dst pg.Querier, pairs []sequencePair) error {
	if len(pairs) == 0 {
		return nil
	}
	const last = `pg_sequence_last_value(name::regclass)`
	goals, err := pg.Column[*int64](ctx, src,
		`SELECT `+last+` FROM unnest($1::text[]) WITH ORDINALITY s(name, n) ORDER BY n`,
		lists.Map(pairs, func(pair sequencePair) string { return pair.source.Name }))
	if err != nil {
		return err
	}
	names := lists.Map(pairs, func(pair sequencePair) string { return pair.destination.Name })
	reached, err := pg.Column[int64](ctx, dst, `
		SELECT CASE WHEN goal IS NULL THEN 0 ELSE coalesce(`+last+`, nextval(name::regclass)) END
		FROM unnest($1::text[], $2::bigint[]) WITH ORDINALITY s(name, goal, n) ORDER BY n`, names, goals)
	steps, values := make([]int64, len(reached)), make([]int64, len(reached))
	for i := range reached {
		if goals[i] != nil {
			steps[i] = pairs[i].steps(reached[i], *goals[i])
			values[i] = reached[i] + steps[i]*pairs[i].destination.Step
		}
	}
	if err != nil || slices.Max(steps) <= 0 {
		return err
	}
	return pg.Exec(ctx, dst, `
		SELECT CASE WHEN steps > $4 THEN setval(name::regclass, value)
		       ELSE (SELECT count(n) FROM (SELECT nextval(name::regclass) FROM generate_series(1, steps)) d(n)) END
		FROM unnest($1::text[], $2::bigint[], $3::bigint[]) s(name, steps, value) WHERE steps > 0`,
		names, steps, values, maxDraws)
}

// steps is how many values the destination must skip so that its next one is past the goal. Skipping whole steps keeps
// interleaved sequences (1, 3, 5 and 2, 4, 6) disjoint. A sequence with a range of its own is never moved into
// another's.
func (p sequencePair) steps(reached, goal int64) int64 {
	p.destination.At, p.source.At = reached, goal
	if p.destination.staysShortOf(p.source) || goal < p.destination.Min || goal > p.destination.Max {
		return 0
	}
	return (goal - reached) / p.destination.Step
}
