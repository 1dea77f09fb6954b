package placement

import (
	"encoding/json"
	"math/big"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

var abc = []string{"a", "b", "c"}

func compile(text string) (*Placement, error) {
	var spec Spec
	if err := json.Unmarshal([]byte(text), &spec); err != nil {
		return nil, err
	}
	return New(spec, abc)
}

func TestOwnerWithoutAllocating(t *testing.T) {
	const low, half = "7fffffff-ffff-ffff-ffff-ffffffffffff", "80000000-0000-0000-0000-000000000000"
	for spec, owners := range map[string]map[string]string{
		`{"directory": {"7": "b"}}`:                            {"7": "b", "8": ""},
		`{"ring": {"shards": ["a"]}, "directory": {"7": "c"}}`: {"7": "c", "": "a", half: "a"},
		`{"modulo": {"shards": ["c", "a", "b"]}, "directory": {"3": "b"}}`: {
			"0": "c", "1": "a", "-1": "b", "3": "b", "": "", "-": "", "01": "", "-0": "", "1.5": "",
		},
		`{"ranges": {"type": "text", "spans": [{"shard": "a"}, {"from": "a", "shard": "b"},
			{"from": "z", "shard": "a"}]}}`: {"": "a", "Z": "a", "a": "b", "yy": "b", "é": "a"},
		`{"ranges": {"type": "uuid", "spans": [{"shard": "a"}, {"from": "` + half +
			`", "shard": "b"}]}}`: {low: "a", half: "b", "9": ""},
	} {
		p, err := compile(spec)
		require.NoError(t, err)
		for key, want := range owners {
			got, ok := p.Owner(key)
			require.Equal(t, want, got, "%q in %s", key, spec)
			require.Equal(t, want != "", ok)
			require.Zero(t, testing.AllocsPerRun(10, func() { p.Owner(key) }))
		}
	}
}

func TestNilPlacementPlacesNothing(t *testing.T) {
	_, ok := (*Placement)(nil).Owner("1")
	require.False(t, ok)
}

func TestSpecFaults(t *testing.T) {
	const integers = `{"ranges": {"type": "integer", "spans": `
	for spec, want := range map[string]string{
		`{"ring": {}, "modulo": {}}`:                                   "modulo: cannot be combined",
		`{"ring": {}, "ranges": {}}`:                                   "ranges: cannot be combined",
		`{"ring": {"bits": 16}}`:                                       "ring.bits: 16 is not",
		`{"ring": {"vnodes": -1}}`:                                     "ring.vnodes: -1 is out of range",
		`{"ring": {"shards": ["a", "a"]}}`:                             `ring.shards.1: shard "a" is listed twice`,
		`{"ring": {"weights": {"a": 0}}}`:                              "ring.weights.a: 0 is out of range",
		`{"ring": {"shards": ["a"], "weights": {"b": 2}}}`:             `ring.weights.b: unknown shard "b"`,
		`{"ring": {"vnodes": 65536, "weights": {"a": 1000}}}`:          "ring: has more than",
		`{"modulo": {}}`:                                               "modulo.shards: is missing",
		`{"modulo": {"shards": ["x"]}}`:                                "modulo.shards.0: unknown shard",
		`{"modulo": {"shards": ["a"]}, "directory": {"07": "a"}}`:      `directory.07: "07" is not an integer`,
		`{"directory": {"7": "x"}}`:                                    "directory.7: unknown shard",
		`{"ranges": {}}`:                                               "ranges.type: must say",
		integers + `[]}}`:                                              "ranges.spans: is missing",
		integers + `[{"from": "0", "shard": "a"}]}}`:                   "spans.0.from: leaves keys below",
		integers + `[{"shard": "a"}, {"shard": "b"}]}}`:                "spans.1.from: is missing",
		integers + `[{"shard": "a"}, {"from": "1e3", "shard": "b"}]}}`: "is not an integer",
		integers + `[{"shard": "a"}, {"from": "9", "shard": "b"}, {"from": "9", "shard": "c"}]}}`: "the spans overlap",
	} {
		_, err := compile(spec)
		require.ErrorContains(t, err, want)
	}
}

func drawInteger(t *rapid.T, label string) *big.Int {
	n, _ := new(big.Int).SetString(rapid.StringMatching(`-?[0-9]{1,30}`).Draw(t, label), 10)
	return n
}

func TestModuloAgreesWithBigIntegers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		slots, key := rapid.SliceOfN(rapid.SampledFrom(abc), 1, 40).Draw(t, "slots"), drawInteger(t, "key")
		p, err := New(Spec{Modulo: &Modulo{slots}}, abc)
		require.NoError(t, err)
		got, _ := p.Owner(key.String())
		require.Equal(t, slots[new(big.Int).Mod(key, big.NewInt(int64(len(slots)))).Int64()], got)
	})
}

func TestIntegerRangesAgreeWithBigIntegers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		bound := drawInteger(t, "bound")
		p, err := New(Spec{Ranges: &Ranges{Integer, []Span{{"", "a"}, {bound.String(), "b"}}}}, abc)
		require.NoError(t, err)
		for _, key := range []*big.Int{drawInteger(t, "key"), bound, new(big.Int).Sub(bound, big.NewInt(1))} {
			got, _ := p.Owner(key.String())
			require.Equal(t, key.Cmp(bound) >= 0, got == "b", key)
		}
	})
}

func FuzzIsInteger(f *testing.F) {
	for _, seed := range []string{"0", "-0", "+1", "-12", "007", "--1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, key string) {
		n, ok := new(big.Int).SetString(key, 10)
		require.Equal(t, ok && n.String() == key, isInteger(key))
	})
}
