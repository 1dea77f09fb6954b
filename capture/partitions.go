package capture

import (
	"cmp"
	"context"
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// A change to one partition costs a backfill of that partition, of one of two kinds.
//
// For one that was attached, it reads the leaf and sweeps nothing. For one that was dropped, detached, truncated or
// written outside the WAL, it sweeps the leaf's region, after reading whatever leaves have rows there now. That is
// none after a plain drop, and more than one if the region is wider than the leaf, as under a hash partition.

// maxRegionBytes bounds the values in the regions of one record's header.
const maxRegionBytes = 16 << 10

// partitionDrift is the drift of a partitioned table that concerns only some of its partitions.
type partitionDrift struct {
	// added are the leaves that have rows which were never published.
	added []uint32
	// replaced are the regions in which targets may have rows that are gone. With lacks, they may lack some too.
	replaced schema.Regions
	lacks    bool
}

func (d *partitionDrift) replace(region schema.Region, lacks bool) {
	d.lacks = d.lacks || lacks
	if len(d.replaced) <= schema.MaxGapKeys && !slices.ContainsFunc(d.replaced, region.Equal) {
		d.replaced = append(d.replaced, region)
	}
}

func (d *partitionDrift) lacksRows() bool { return d.lacks || len(d.added) > 0 }

// limitRegions returns none, which is the whole table, if a region has no bounds or they are too many for a record.
func limitRegions(regions schema.Regions) schema.Regions {
	size := 0
	for _, region := range regions {
		if len(region) == 0 {
			return nil
		}
		for _, bound := range region {
			for _, value := range slices.Concat(bound.From, bound.To, bound.In) {
				size += len(value) + len(`"",`)
			}
		}
	}
	if len(regions) > schema.MaxGapKeys || size > maxRegionBytes {
		return nil
	}
	return regions
}

// announce queues the backfills, and signals the gaps, which it also returns.
func (d *partitionDrift) announce(
	ctx context.Context, tx source.Metadata, shape *source.Shape,
) (gaps []*schema.Gap, err error) {
	signal := func(narrowed *schema.PartitionGap) error {
		gaps = append(gaps, &schema.Gap{Table: shape.Name, Rows: true, Partitions: narrowed})
		return tx.Signal(ctx, source.Signal{Gap: gaps[len(gaps)-1]})
	}
	if len(d.added) > 0 {
		id, err := tx.RequestPartitions(ctx, shape.Name, source.Partitions{Leaves: d.added})
		if err != nil {
			return nil, err
		}
		if err := signal(&schema.PartitionGap{Backfill: id}); err != nil {
			return nil, err
		}
	}
	if len(d.replaced) == 0 {
		return gaps, nil
	}
	table, err := shape.Table()
	if err != nil {
		return nil, err
	}
	narrowed := &schema.PartitionGap{Removal: !d.lacks, Regions: limitRegions(d.replaced).For(table)}
	if len(narrowed.Regions) == 0 {
		narrowed.Backfill, err = tx.RequestBackfills(ctx, schema.Scope{Table: shape.Name})
	} else {
		part := source.Partitions{Regions: narrowed.Regions, Sweeps: true}
		narrowed.Backfill, err = tx.RequestPartitions(ctx, shape.Name, part)
	}
	if err == nil {
		err = signal(narrowed)
	}
	return gaps, err
}

// openGaps holds, by table, the gaps that the stream has published and whose backfills have yet to begin. Each covers
// all further changes of its kind.
type openGaps map[string][]openGap

// openGap is of a relation or of one of its leaves. One with removal covers only changes that remove rows.
type openGap struct {
	oid     uint32
	removal bool
}

// add tells whether the gap is new.
func (g openGaps) add(table string, gap openGap) bool {
	if slices.Contains(g[table], gap) || slices.Contains(g[table], openGap{oid: gap.oid}) {
		return false
	}
	g[table] = append(g[table], gap)
	return true
}

// leafGap is stream.gap for those of a relation's leaves that have the OIDs. removal says that they only lose rows.
func (s *stream) leafGap(ctx context.Context, shape *source.Shape, oids []uint32, removal bool, cause string) error {
	if shape.RelKind != "p" || shape.Kind == schema.PerSchema {
		return s.gap(ctx, shape, cause)
	}
	var d partitionDrift
	for _, oid := range oids {
		i := slices.IndexFunc(shape.Leaves, func(leaf source.Leaf) bool { return leaf.OID == oid })
		if i >= 0 && s.gaps.add(shape.Name, openGap{oid, removal}) {
			d.replace(shape.Region(shape.Leaves[i]), !removal)
		}
	}
	if len(d.replaced) == 0 {
		return nil
	}
	s.Log.Info().Str("table", shape.Label()).Msg(cause + "; that part will be backfilled")
	gaps, err := s.catalogue.reportPartitions(ctx, shape, d)
	for _, gap := range gaps {
		err = cmp.Or(err, s.control(schema.Control{Gap: gap}))
	}
	return err
}

// reportPartitions is report for some partitions. It returns the gaps that the stream has to publish at once.
func (c *catalogue) reportPartitions(
	ctx context.Context, shape *source.Shape, d partitionDrift,
) (gaps []*schema.Gap, err error) {
	c.refreshing.Lock()
	defer c.refreshing.Unlock()
	if shape.Problem != "" || c.current.Load().hasProblem(shape) {
		return []*schema.Gap{{Table: shape.Name, Rows: true}}, nil
	}
	err = c.session.Shard.Transact(ctx, func(tx source.Metadata) error {
		gaps, err = d.announce(ctx, tx, shape)
		return err
	})
	return gaps, err
}

// beginPartitions is beginAction for a backfill of some partitions. It fails if they could not be read, since each
// change that is lost after a begin record queues one more backfill.
func (j *job) beginPartitions(shape *source.Shape, table *schema.Table) (func(*stream) error, error) {
	part := j.Cursor.Partitions
	part.Regions = part.Regions.For(table)
	read := part.Of(shape)
	begin := &schema.BeginPartitions{
		Backfill: j.ID, Table: j.Table, Schema: table.Version(), Adds: !part.Sweeps, Regions: part.Regions,
	}
	leaves := lists.Set(source.LeafOIDs(read))
	return func(s *stream) error {
		s.gaps[j.Table] = slices.DeleteFunc(s.gaps[j.Table], func(g openGap) bool { return leaves[g.oid] })
		return s.control(schema.Control{BeginPartitions: begin})
	}, read.RequireReadable()
}

// skips tells whether a row that was read is outside the backfill's regions, as most of a default partition's are.
func (j *job) skips(table *schema.Table, row schema.Tuple) bool {
	part := j.Cursor.Partitions
	return part != nil && len(part.Regions) > 0 && !part.Regions.Holds(string(table.AppendTupleIdentity(nil, row)))
}

// givesWay tells whether the job should stop for a backfill of partitions. Indexes stay complete for only a moment
// while they wait for one.
func (j *job) givesWay() bool { return j.Cursor.Partitions == nil && j.session.partitionsQueued.Load() }

func partitionsFirst(queue []source.Backfill) []source.Backfill {
	isPartial := func(b source.Backfill) bool { return b.Cursor.Partitions != nil }
	return append(lists.Filter(queue, isPartial), slices.DeleteFunc(queue, isPartial)...)
}
