package conflict

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

const (
	// queryTimeout keeps a silent shard or a locked table from holding up the others for long.
	queryTimeout = 5 * time.Second
	// A table of up to smallBytes is read completely. Of a larger one, a sample of about sampleBytes is read.
	smallBytes  = 4 << 20
	sampleBytes = 256 << 10
)

// side is one shard in a comparison, with its catalogue as it was when describe read it.
type side struct {
	shard     *source.Shard
	catalogue source.Catalogue
	// beforeSetup says how to treat a shard that is not set up. If it is set, the shard owns all of its rows. Otherwise
	// it is not a part of the pipeline, and owns none.
	beforeSetup bool
}

func describe(ctx context.Context, cfg *config.Config, shard *source.Shard, pick source.Pick) (*side, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*queryTimeout)
	defer cancel()
	catalogue, err := shard.Describe(ctx, cfg, pick)
	return &side{shard: shard, catalogue: catalogue}, err
}

// isKeyed tells whether a relation can be captured, and has rows whose identities another shard could have.
func isKeyed(shape *source.Shape) bool {
	return shape.OID != 0 && shape.Problem == "" && shape.Keyed()
}

func (s *side) keyed(table string) []*source.Shape { return lists.Filter(s.catalogue[table], isKeyed) }

// tenants lists the schemas that hold a table's rows, if each tenant has one.
func (s *side) tenants(table string) []string {
	return without(lists.Map(s.keyed(table), (*source.Shape).Tenant), "")
}

// candidateRelations returns the table's relations that could have a conflict. A tenant's relation can have one only if
// the tenant is misplaced, or if another shard has that tenant's schema too.
func (s *side) candidateRelations(table string, placement *control.Placement, others []*side) []*source.Shape {
	shared := map[string]bool{"": true}
	for _, other := range others {
		for _, tenant := range other.tenants(table) {
			shared[tenant] = shared[tenant] || other != s
		}
	}
	return slices.DeleteFunc(s.keyed(table), func(shape *source.Shape) bool {
		return !shared[shape.Tenant()] && OtherOwner(placement, s.shard.Name, shape.Tenant()) == ""
	})
}

// relation is a shape cut down to the columns that a comparison reads.
type relation struct {
	*source.Shape
	table *schema.Table
}

// narrow returns a copy of the shape in which only the key columns and the named columns are captured.
func narrow(shape *source.Shape, columns ...string) (relation, error) {
	narrowed := *shape
	narrowed.Columns = slices.Clone(shape.Columns)
	for i, c := range shape.Columns {
		narrowed.Columns[i].Excluded = c.Excluded || !shape.IsKey(c.Name) && !slices.Contains(columns, c.Name)
	}
	table, err := narrowed.Table()
	return relation{&narrowed, table}, err
}

func (r relation) identity(row schema.Tuple) string {
	return string(r.table.AppendTupleIdentity(nil, row))
}

// collector returns a visitor that appends each row's identity, unless the row is local to its shard.
func (r relation) collector(identities *[]string) func(schema.Tuple) {
	return func(row schema.Tuple) {
		if !r.table.IsLocal(row) {
			*identities = append(*identities, r.identity(row))
		}
	}
}

// column is pg.Column with a timeout and no prepared statement. Most of its queries name a table, so preparing them
// would fill the statement cache.
func column[T any](ctx context.Context, db pg.Querier, sql string, args ...any) ([]T, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	values, err := pg.Column[T](ctx, db, sql, append([]any{pgx.QueryExecModeExec}, args...)...)
	return values, pg.WithoutValues(err)
}

// size counts the bytes that a read of the shapes' captured columns could touch.
func (s *side) size(ctx context.Context, shapes []*source.Shape) (int64, error) {
	leaves := source.LeafOIDs(shapes...)
	if len(leaves) == 0 {
		return 0, nil
	}
	function := "pg_relation_size"
	if shapes[0].Kind == schema.Reference {
		function = "pg_table_size" // all columns are read, so TOAST counts too
	}
	sums, err := column[int64](ctx, s.shard,
		"SELECT coalesce(sum("+function+"(leaf)), 0)::bigint FROM unnest($1::oid[]) leaf", leaves)
	if err != nil {
		return 0, err
	}
	return sums[0], nil
}

// sampleShare returns the part of a table of this size to read, from 0 to 1.
func sampleShare(size int64) float64 {
	if size <= smallBytes {
		return 1
	}
	return sampleBytes / float64(size)
}

// sample visits the rows of a share of the relation's pages.
func (s *side) sample(ctx context.Context, r relation, share float64, visit func(schema.Tuple)) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	return s.shard.QueryRows(ctx, r.Shape, r.SelectSQL()+" TABLESAMPLE SYSTEM ($1)", []any{100 * share}, visit)
}

// hasRows tells whether any of the relations has a row.
func (s *side) hasRows(ctx context.Context, shapes []*source.Shape) (bool, error) {
	for _, shape := range shapes {
		found, err := column[int](ctx, s.shard, fmt.Sprintf("SELECT 1 FROM %s LIMIT 1", shape.Qualified()))
		if err != nil || len(found) > 0 {
			return len(found) > 0, err
		}
	}
	return false, nil
}
