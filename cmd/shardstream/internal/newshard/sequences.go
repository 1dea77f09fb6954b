package newshard

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
)

// lockRetryLimit is how long a change to a live shard's sequence keeps trying to get its lock.
const lockRetryLimit = time.Minute

// Range is the values that a sequence gives out on the new shard.
type Range struct {
	Sequence string `json:"sequence"`
	First    int64  `json:"first"`
	Last     int64  `json:"last"`
	// Limited names the other shards whose sequence now ends before First.
	Limited []string `json:"limited"`
}

// sequence is one shard's.
type sequence struct {
	// Name is qualified and quoted.
	Name string
	counter
	Cycles, Owned bool
	// Fits is the highest value that all columns can hold which take their values from it, or refer to one that does.
	Fits int64
	// Plain is set if there are such columns, and they store its values as they are, as numbers.
	Plain bool
}

// split is a Range with what it takes from the other shards.
type split struct {
	Range
	limits []limit
}

// limit is a new end for one shard's sequence.
type limit struct {
	shard string
	sequence
	end int64
}

func (l limit) bounds() (low, high int64) {
	if l.Step < 0 {
		return l.end, l.Max
	}
	return l.Min, l.end
}

const sequencesSQL = `
SELECT o.oid::regclass::text, seqstart, seqincrement, seqmin, seqmax, 0, seqcycle, pg_has_role(relowner, 'USAGE'),
       least(fits, 9223372036854775807)::bigint, coalesce(plain, false)
FROM pg_sequence JOIN pg_class o ON o.oid = seqrelid JOIN pg_namespace n ON n.oid = relnamespace, LATERAL (
	WITH RECURSIVE fed(relation, number, plain) AS (
		SELECT refobjid, refobjsubid, true FROM pg_depend
		WHERE classid = o.tableoid AND objid = o.oid AND refclassid = o.tableoid AND deptype IN ('a', 'i')
		UNION SELECT adrelid, adnum, pg_get_expr(adbin, adrelid) ~ '^nextval\(''[^'']*''::regclass\)$'
		FROM pg_depend JOIN pg_attrdef d ON d.tableoid = classid AND d.oid = objid
		WHERE refclassid = o.tableoid AND refobjid = o.oid
		UNION SELECT conrelid, conkey[array_position(confkey, number::int2)], true
		FROM fed JOIN pg_constraint ON confrelid = relation AND number = ANY (confkey))
	SELECT min(highest) AS fits, bool_and(plain AND highest IS NOT NULL) AS plain
	FROM fed JOIN pg_attribute ON attrelid = relation AND attnum = number JOIN pg_type t ON t.oid = atttypid,
	LATERAL (SELECT greatest(atttypmod, typtypmod) - 4 AS modifier) m, LATERAL (
		SELECT CASE coalesce(nullif(typbasetype, 0), atttypid)
			WHEN 'int2'::regtype THEN 32767 WHEN 'int4'::regtype THEN 2147483647
			WHEN 'int8'::regtype THEN 9223372036854775807
			WHEN 'numeric'::regtype THEN CASE WHEN modifier < 0 THEN 9223372036854775807
				ELSE 10::numeric ^ ((modifier >> 16) - ((modifier & 2047) # 1024) + 1024) - 1 END
		END AS highest) h) columns
WHERE ` + copiedSQL

// readSequences returns the shards' sequences, by name and shard.
func (n *initializer) readSequences(ctx context.Context, shards []string) (map[string]map[string]sequence, error) {
	all := map[string]map[string]sequence{}
	for _, shard := range shards {
		sequences, err := pg.All[sequence](ctx, n.sessions[shard], sequencesSQL, n.tenants)
		if err != nil {
			return nil, blame.On("shard "+shard, err)
		}
		for _, s := range sequences {
			if s.At, err = pg.Value[int64](ctx, n.sessions[shard], "SELECT last_value FROM "+s.Name); err != nil {
				return nil, fmt.Errorf("shard %s: %w: make this role a member of its owner", shard, err)
			}
			if all[s.Name] == nil {
				all[s.Name] = map[string]sequence{}
			}
			all[s.Name][shard] = s
		}
	}
	return all, nil
}

// planSequences chooses a range for each sequence of the old shard.
func (n *initializer) planSequences(ctx context.Context) (splits []split, problems error) {
	others := lists.Filter(n.Config.ShardNames(), func(name string) bool { return name != n.New })
	all, err := n.readSequences(ctx, others)
	if err != nil {
		return nil, err
	}
	var opaque []string
	for _, name := range lists.Keys(all) {
		model, copied := all[name][n.From]
		switch {
		case !copied:
			continue
		case model.Cycles:
			n.note("Sequence %s cycles, so its values are not unique, and it gets no range of its own.", name)
			continue
		case !model.Plain:
			opaque = append(opaque, name)
		}
		planned, err := planSplit(model, all[name])
		splits, problems = append(splits, planned), errors.Join(problems, blame.On("sequence "+name, err))
	}
	if len(opaque) > 0 {
		n.note("The catalogue does not show where the values of these sequences go: %s. "+
			"Check that what uses them, such as a padded invoice number, can take the new values.",
			lists.Abridged(opaque))
	}
	return splits, problems
}

// planSplit divides one sequence. model is the old shard's copy, and copies has every shard's.
func planSplit(model sequence, copies map[string]sequence) (split, error) {
	// A sequence that counts down is planned as its mirror image.
	sign, upward := int64(1), func(s sequence) counter { return s.counter }
	if model.Step < 0 {
		sign, upward = -1, func(s sequence) counter { return s.mirrored() }
	}
	shards := lists.Keys(copies)
	counters := lists.Map(shards, func(shard string) counter { return upward(copies[shard]) })
	preferred := []int64{maxSafeInteger}
	if !model.Plain {
		preferred = []int64{math.MaxInt32, maxSafeInteger} // its values may well end up in an integer
	}
	first, last, found := chooseRange(
		lists.Filter(counters, func(c counter) bool { return c.Step > 0 }), model.Fits, preferred...)
	if !found {
		return split{}, errors.New("it has too few values left to divide: " +
			"widen its columns, and ALTER SEQUENCE … AS bigint NO MAXVALUE on the shard with the highest values")
	}
	planned := split{Range: Range{Sequence: model.Name, First: sign * first, Last: sign * last, Limited: []string{}}}
	for i, shard := range shards {
		switch {
		case !counters[i].reaches(first, last):
			continue
		case counters[i].Step < 0:
			return split{}, fmt.Errorf("it counts the other way on %s, towards the values that are left: "+
				"give it a MINVALUE and a MAXVALUE there", shard)
		case !copies[shard].Owned:
			return split{}, fmt.Errorf("this role may not alter it on %s: make it a member of its owner", shard)
		}
		planned.Limited = append(planned.Limited, shard)
		planned.limits = append(planned.limits, limit{shard, copies[shard], sign * (first - 1)})
	}
	return planned, nil
}

// setRanges alters the new shard's sequences. Their bounds also keep a move from advancing them.
func (n *initializer) setRanges(ctx context.Context, splits []split) error {
	for _, s := range splits {
		sql := fmt.Sprintf("ALTER SEQUENCE %s MINVALUE %d MAXVALUE %d START %d RESTART",
			s.Sequence, min(s.First, s.Last), max(s.First, s.Last), s.First)
		if err := pg.Exec(ctx, n.sessions[n.New], sql); err != nil {
			return fmt.Errorf("shard %s: %s: %w", n.New, sql, err)
		}
		n.Sequences = append(n.Sequences, s.Range)
	}
	return nil
}

// limitSequences makes the other shards' sequences end before the new ranges. It returns the limits that it has set.
// Postgres refuses one that the sequence has passed meanwhile.
func (n *initializer) limitSequences(ctx context.Context, splits []split) (set []limit, err error) {
	for _, l := range lists.FlatMap(splits, func(s split) []limit { return s.limits }) {
		n.report(fmt.Sprintf("limiting %s on %s", l.Name, l.shard), 0)
		low, high := l.bounds()
		if err := n.setBounds(ctx, l, low, high); err != nil {
			return set, err
		}
		set = append(set, l)
	}
	return set, nil
}

// undoLimits also works after an interrupt.
func (n *initializer) undoLimits(ctx context.Context, limits []limit) (failed error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lockRetryLimit)
	defer cancel()
	for _, l := range limits {
		failed = errors.Join(failed, n.setBounds(ctx, l, l.Min, l.Max))
	}
	return blame.On("these sequences keep a lower limit, which only leaves some values unused", failed)
}

// setBounds waits only briefly at a time for its lock, since the application's calls of nextval queue behind it.
func (n *initializer) setBounds(ctx context.Context, l limit, low, high int64) error {
	sql := fmt.Sprintf("ALTER SEQUENCE %s MINVALUE %d MAXVALUE %d", l.Name, low, high)
	locked := false
	err := retry.For(ctx, lockRetryLimit, func() error {
		// The limit must survive a failover, which the pool's own setting would not ensure.
		err := pg.Exec(ctx, n.Shards[l.shard],
			"SET LOCAL lock_timeout = '100ms'; SET LOCAL synchronous_commit = on; "+sql)
		if pg.Is(err, pg.LockNotAvailable) {
			locked = true
			return err
		}
		return retry.Stop(err)
	})
	if err != nil && locked {
		err = fmt.Errorf("%w: end the long transaction that has used the sequence, and try again", err)
	}
	return blame.On("shard "+l.shard+": "+sql, err)
}
