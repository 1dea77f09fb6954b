package zoo

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// misses are the errors of a random write that does not fit the shard just then:
// a NULL that is not yet allowed, a key that is taken, and a schema, column or table that is not there.
var misses = []string{"23502", "23505", "3F000", "42703", "42P01"}

// writes lists the writes that Write picks from.
func (z *Zoo) writes() (all []write) {
	for _, s := range z.shapes {
		if s.insert != "" {
			// Twice, so that deletes do not empty the table.
			all = append(all, write{"row inserted", s.insert}, write{"row inserted", s.insert})
		}
		all = append(all, s.writes...)
	}
	if !z.Moves {
		all = append(all, schemaWrites...)
	}
	return all
}

// Kinds lists the kinds of row write that Write can count, once the migrations are done.
func (z *Zoo) Kinds() (kinds []string) {
	for _, w := range z.writes() {
		kinds = append(kinds, w.kind)
	}
	return slices.Compact(slices.Sorted(slices.Values(kinds)))
}

// Write tries one random write, and fails the test on any error but a miss or an outage. It is for concurrent use.
// It is not cancelled, so that nothing can commit after it has returned.
func (z *Zoo) Write(random *rand.Rand) {
	all, tenant := z.writes(), random.IntN(tenants)
	w, key := all[random.IntN(len(all))], strconv.Itoa(tenant)
	if strings.Contains(w.sql, "{schema}") {
		key = schemaOf(tenant)
	}
	result, err := z.rig.Shards[z.Route(key)].Pool.Exec(context.Background(), z.fill(w.sql, tenant, random))
	refused, _ := errors.AsType[*pgconn.PgError](err)
	switch {
	case err == nil && result.RowsAffected() > 0:
		z.Count(w.kind)
	case err != nil && !isOutage(err) && !slices.Contains(misses, refused.Code):
		z.rig.T.Errorf("%s: the application's write was refused: %v", w.kind, err)
	}
}
