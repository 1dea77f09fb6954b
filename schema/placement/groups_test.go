package placement

import (
	"encoding/json"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

var fleet = []string{"s1", "s2", "s3", "s4", "s5"}

const (
	eu        = `"eu": {"ring": {"shards": ["s1", "s2"]}}`
	us        = `"us": {"modulo": {"shards": ["s3", "s4"]}}`
	twoGroups = `"groups": {` + eu + `, ` + us + `}, "default_group": "us"`
	twoKeys   = `"directory": {"4920": "eu", "77": "s1"}`
)

func specOf(t *testing.T, members string) (spec Spec) {
	require.NoError(t, json.Unmarshal([]byte("{"+members+"}"), &spec))
	return spec
}

func moveBetween(t *testing.T, from, to Spec) (Routing, *Routes) {
	routing := Routing{Shards: fleet, Spec: &from, Move: &Move{Shards: fleet, Spec: to, Buckets: 2}}
	routes, err := routing.Compile()
	require.NoError(t, err)
	return routing, routes
}

func TestAShardThatJoinsAGroupTakesOnlyThatGroupsKeys(t *testing.T) {
	before := specOf(t, twoGroups)
	after := specOf(t, `"groups": {"eu": {"ring": {"shards": ["s1", "s2", "s5"]}}, `+us+`}, "default_group": "us"`)
	before.Directory = map[string]string{"1": "s2"}
	for key := 0; key < 3000; key += 3 {
		before.Directory[strconv.Itoa(key)] = "eu"
	}
	after.Directory = before.Directory
	_, routes := moveBetween(t, before, after)
	require.NoError(t, routes.Crossing())
	ring, err := NewRing(RingSpec{}, []string{"s1", "s2"})
	require.NoError(t, err)
	moved := 0
	for n := range 3000 {
		key, want := strconv.Itoa(n), []string{"s3", "s4"}[n%2]
		if n == 1 {
			want = "s2"
		} else if n%3 == 0 {
			want = ring.Owner([]byte(key))
		}
		owner, _ := routes.WriteOwner(key)
		require.Equal(t, want, owner, key)
		if unit, moving := routes.Unit(key); moving {
			require.Zero(t, n%3)
			require.Equal(t, "s5", unit.To)
			require.Contains(t, routes.Units(), unit)
			moved++
		}
	}
	require.InDelta(t, 333, moved, 70)
	require.Len(t, routes.Units(), 4, "two buckets from each of the group's shards, and none from the other group's")
}

func TestAFaultInTheGroupsHasItsPath(t *testing.T) {
	with := func(group string) string { return `"groups": {` + group + `, ` + us + `}, "default_group": "us"` }
	for members, want := range map[string]string{
		`"groups": {` + eu + `}`:                           "placement.default_group: must name",
		`"ring": {}, "default_group": "us"`:                "placement.default_group: needs groups",
		`"ring": {}, ` + twoGroups:                         "placement.groups: cannot be combined",
		with(`"eu": {}`):                                   "placement.groups.eu: has no ring",
		with(`"eu": {"ring": {}}`):                         "placement.groups.eu.ring.shards: is missing",
		with(`"eu": {"ring": {"shards": ["s9"]}}`):         `placement.groups.eu.ring.shards.0: unknown shard "s9"`,
		with(`"eu": {"ring": {"shards": ["s1", "s3"]}}`):   `placement.groups.us: shard "s3" is in group eu too`,
		with(`"s1": {"ring": {"shards": ["s1"]}}`):         "placement.groups.s1: is also a shard's name",
		with(`"": {"ring": {"shards": ["s1"]}}`):           "is no name for a group",
		with(eu[:len(eu)-1] + `, "dedicated": ["s4"]}`):    `shard "s4" is in group eu too`,
		with(eu[:len(eu)-1] + `, "dedicated": ["s9"]}`):    "placement.groups.eu.dedicated.0: unknown shard",
		twoGroups + `, "directory": {"7": "asia"}`:         `placement.directory.7: unknown group or shard "asia"`,
		twoGroups + `, "directory": {"7": "s5"}`:           `placement.directory.7: shard "s5" is in no group`,
		twoGroups + `, "directory": {"seven": "us"}`:       `placement.directory.seven: "seven" is not an integer`,
		`"ring": {}, "directory": {"7": "eu", "77": "s1"}`: `placement.directory.7: unknown shard "eu"`,
	} {
		_, err := New(specOf(t, members), fleet)
		require.ErrorContains(t, err, want, members)
	}
}

func TestEveryWayOutOfAGroupIsACrossing(t *testing.T) {
	base := specOf(t, twoGroups+", "+twoKeys)
	regrouped := func(groups string) string { return `"groups": {` + groups + `}, "default_group": "us", ` + twoKeys }
	for _, c := range []struct{ next, want string }{
		{twoGroups + `, "directory": {"4920": "s1", "77": "eu", "8": "s4", "9": "us"}`, ""},
		{regrouped(`"eu": {"ring": {"shards": ["s5"]}, "dedicated": ["s1"]}, ` + us), ""},
		{regrouped(eu + `, ` + us + `, "asia": {"ring": {"shards": ["s5"]}}`), ""},
		{twoGroups + `, "directory": {"77": "s1"}`, `key "4920" from group eu to group us`},
		{twoGroups + `, "directory": {"4920": "eu", "77": "s3"}`, `key "77" from group eu to group us`},
		{twoGroups + `, "directory": {"4920": "eu", "77": "s1", "8": "eu"}`, `key "8" from group us to group eu`},
		{`"groups": {` + eu + `, ` + us + `}, "default_group": "eu", ` + twoKeys, "from group us to group eu"},
		{`"ring": {}`, "has no groups"},
		{
			regrouped(`"eu": {"ring": {"shards": ["s1"]}}, "us": {"modulo": {"shards": ["s2", "s3", "s4"]}}`),
			"shard s2 from group eu to group us",
		},
	} {
		if _, routes := moveBetween(t, base, specOf(t, c.next)); c.want == "" {
			require.NoError(t, routes.Crossing(), c.next)
		} else {
			require.ErrorContains(t, routes.Crossing(), c.want)
		}
	}
	flat, sole := specOf(t, `"ring": {}`), specOf(t, `"groups": {`+us+`}, "default_group": "us"`)
	for _, ends := range [][2]Spec{{flat, base}, {sole, flat}} {
		_, routes := moveBetween(t, ends[0], ends[1])
		require.NoError(t, routes.Crossing())
	}
}

func TestABodyWithGroupsShowsAnOlderRouterNoPlacement(t *testing.T) {
	opening, _ := moveBetween(t, specOf(t, `"ring": {}`), specOf(t, twoGroups))
	settled := Routing{Pipeline: "shop", Epoch: 3, Shards: fleet, Spec: &opening.Move.Spec}
	flat := Routing{Shards: fleet, Spec: opening.Spec}
	for _, c := range []struct {
		Routing
		follower, hidden bool
	}{{opening, false, true}, {settled, true, true}, {settled, false, false}, {flat, true, false}} {
		data, err := json.Marshal(c.Body(c.follower))
		require.NoError(t, err)
		var older plainRouting
		var current Routing
		require.NoError(t, json.Unmarshal(data, &older))
		require.NoError(t, json.Unmarshal(data, &current))
		require.Equal(t, c.Routing, current)
		require.Equal(t, c.Epoch, older.Epoch)
		require.Equal(t, c.hidden, older.Spec == nil && older.Move == nil, "%s", data)
	}
}
