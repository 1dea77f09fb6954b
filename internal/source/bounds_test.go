package source_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
)

// keyValues has some values of each type, in ascending order.
var keyValues = map[string][]string{
	"bigint": {"-9223372036854775808", "-100", "-99", "-9", "0", "9", "10", "9007199254740993"},
	"date": {
		"-infinity", "0044-03-15 BC", "0001-01-01", "1969-12-31", "2027-01-09", "2027-01-10", "12027-01-01", "infinity",
	},
	"timestamptz": {
		"0044-03-15 BC", "2027-01-01 00:00+00", "2027-01-01 00:00:00.0005+00", "2027-01-01 00:00:00.05+00",
		"2027-01-01 00:00:00.5+00", "2027-01-01 09:00:01+09", "12027-01-01", "infinity",
	},
	"uuid": {
		"00000000-0000-0000-ffff-000000000000", "0a000000-0000-0000-0000-000000000000",
		"90000000-0000-0000-0000-000000000000", "a0000000-0000-0000-0000-000000000001",
	},
	"numeric":          {"-1.5", "0", "1.0", "9", "10.00"},
	`text COLLATE "C"`: {"", "B", "MAXVALUE", `a\`, "a_:b", "it's, (x)"},
}

// partitioner makes a random tree of partitions, over the columns k and m.
type partitioner struct {
	*rand.Rand
	literals map[string][]string
}

// partition gives the clause that partitions a table by a column, and the statements that make its partitions.
func (p partitioner) partition(table string, columns ...string) (clause, statements string) {
	values, bounds := p.literals[columns[0]], []string{"DEFAULT"}
	switch p.IntN(6) {
	case 0:
		clause = "HASH (" + columns[0]
		bounds = []string{"FOR VALUES WITH (MODULUS 2, REMAINDER 0)", "FOR VALUES WITH (MODULUS 2, REMAINDER 1)"}
	case 1, 2:
		clause = "LIST (" + columns[0]
		shuffled := lists.Map(p.Perm(len(values)), func(i int) string { return values[i] })
		for list := range slices.Chunk(shuffled[1:], 1+p.IntN(3)) {
			bounds = append(bounds, "FOR VALUES IN ("+strings.Join(list, ", ")+")")
		}
	default:
		by := columns[:1+p.IntN(len(columns))]
		clause = "RANGE (" + strings.Join(by, ", ")
		from := ""
		for _, to := range slices.Concat([]string{"MINVALUE"}, values, []string{"MAXVALUE"}) {
			if seconds := append([]string{"MINVALUE", "MAXVALUE"}, p.literals["m"]...); len(by) == 2 {
				second := seconds[p.IntN(len(seconds))]
				if !strings.HasPrefix(to, "'") {
					second = to
				}
				to += ", " + second
			}
			if p.IntN(2) == 0 {
				continue
			}
			if from != "" {
				bounds = append(bounds, "FOR VALUES FROM ("+from+") TO ("+to+")")
			}
			from = to
		}
	}
	for i, bound := range bounds {
		child, further, below := fmt.Sprint(table, "_", i), "", ""
		if len(columns) > 1 && p.IntN(3) == 0 {
			further, below = p.partition(child, columns[1:]...)
		}
		statements += fmt.Sprintf("CREATE TABLE %s PARTITION OF %s %s %s; %s", child, table, bound, further, below)
	}
	return "PARTITION BY " + clause + ")", statements
}

func TestRegionsAgreeWithWherePostgresPutsRows(t *testing.T) {
	t.Parallel()
	c, types, exact := newCaptured(t), lists.Keys(keyValues), 0
	for seed := range uint64(40) {
		p := partitioner{Rand: rand.New(rand.NewPCG(seed, 0))}
		k, m := types[p.IntN(len(types))], types[p.IntN(len(types))]
		p.literals = map[string][]string{
			"k": lists.Map(keyValues[k], pg.Literal), "m": lists.Map(keyValues[m], pg.Literal),
		}
		clause, partitions := p.partition("public.t", "k", "m")
		ddl := fmt.Sprintf(`DROP TABLE public.t; CREATE TABLE public.t (k %s, m %s, PRIMARY KEY (k, m)) %s; %s`,
			k, m, clause, partitions)
		c.exec(ddl, fmt.Sprintf(
			`INSERT INTO public.t SELECT k::%s, m::%s FROM unnest(ARRAY[%s]) k, unnest(ARRAY[%s]) m`,
			k, m, strings.Join(p.literals["k"], ", "), strings.Join(p.literals["m"], ", ")))

		survey, err := c.Survey(t.Context(), c.cfg)
		require.NoError(t, err)
		shape := survey.Catalogue()["t"][0]
		table, err := shape.Table()
		require.NoError(t, err)
		rows, err := pg.All[struct {
			Leaf uint32
			K, M string
		}](t.Context(), c, `SELECT tableoid, k::text COLLATE "C", m::text COLLATE "C" FROM public.t`)
		require.NoError(t, err)
		for _, leaf := range shape.Leaves {
			region := shape.Region(leaf)
			regions, isExact := schema.Regions{region}.For(table), len(region) == len(leaf.Levels)
			overlapping := shape.Overlapping(regions)
			for _, row := range rows {
				holds := regions.Holds(string(schema.JoinKey(nil, row.K, row.M)))
				if row.Leaf == leaf.OID || isExact {
					require.Equal(t, row.Leaf == leaf.OID, holds, "%v in %s of: %s", row, leaf.Name, ddl)
				}
				if holds {
					require.Contains(t, overlapping, row.Leaf, "%v overlaps %s of: %s", row, leaf.Name, ddl)
				}
			}
			if isExact {
				exact++
			}
		}
	}
	require.Greater(t, exact, 30, "too few partitions have a region of their own")
}
