package sinktest

import (
	"strconv"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

func sweepsOlderRows(p *pipeline) {
	live, gone, altered, foreign, moved, late := order(1, 1), order(1, 2), order(2, 3), order(1, 4), order(3, 5),
		order(4, 6)
	p.apply(p.a.Insert(live), p.a.Insert(gone), p.a.Insert(altered), p.b.Insert(foreign), p.a.Insert(moved))

	p.Write(p.b.Begin(7, Orders, schema.Scope{}), p.b.Read(7, moved))
	altered = altered.withEmail("altered@example.com")
	p.apply(p.a.Begin(1, Orders, schema.Scope{}), p.a.Read(1, live), p.a.Read(1, altered), p.a.Insert(late))
	p.apply(p.a.Sweep(1))
	p.expect(live, altered, foreign, moved, late)

	p.apply(p.a.Insert(gone))
	p.expect(live, altered, foreign, moved, late, gone)
}

// Offsets of different partitions cannot be compared, so a sweep must not reach across.
func sweepsOwnPartition(p *pipeline) {
	rows := map[int]Row{}
	for merchant := int64(1); len(rows) < 2; merchant++ {
		rows[p.Partition(strconv.FormatInt(merchant, 10))] = order(merchant, 1)
	}
	p.apply(p.a.Insert(rows[0]), p.a.Insert(rows[1]))
	p.sweep(sink.Sweep{Partition: 1, Below: 0, Source: "a"})
	p.expect(rows[0], rows[1])

	p.sweep(sink.Sweep{Partition: 1, Below: 1})
	p.expect(rows[0])
}

func (p *pipeline) sweep(sweep sink.Sweep) {
	p.t.Helper()
	checkpoint := p.checkpoints()[sweep.Partition]
	checkpoint.Revision++
	p.mustApply(&sink.Batch{
		Work: []*sink.Work{{View: p.view, Sweeps: []sink.Sweep{sweep}}}, Checkpoints: []sink.Checkpoint{checkpoint},
	})
}

func sweepsKeys(p *pipeline) {
	live, gone, alsoGone, outside, foreign := order(1, 1), order(1, 2), order(2, 3), order(12, 4), order(2, 5)
	p.Write(p.a.Insert(live), p.a.Insert(gone), p.a.Insert(alsoGone), p.a.Insert(outside), p.b.Insert(foreign))
	p.apply(p.a.Backfill(1, schema.Scope{Keys: []string{"1", "2"}}, live)...)
	p.expect(live, outside, foreign)
}

// sweepsRegions drops the partition that has the orders from 2 to 9. A target that cannot sweep regions must remove
// nothing for it.
func sweepsRegions(p *pipeline) {
	below, first, last, above := order(1, 1), order(1, 2), order(2, 9), order(1, 10)
	refilled, foreign, late := order(1, 3), order(1, 4), order(3, 5)
	p.apply(p.a.Insert(below), p.a.Insert(first), p.a.Insert(last), p.a.Insert(above), p.a.Insert(refilled),
		p.b.Insert(foreign))
	regions := schema.Regions{{{
		Columns: []schema.BoundColumn{{Name: "order_id", Type: "int8"}}, From: []string{"2"}, To: []string{"10"},
	}}}.For(Orders)
	begin := func(b schema.BeginPartitions) Record {
		b.Table, b.Schema = Orders.Name, Orders.Version()
		return p.a.Control(Orders, schema.Control{BeginPartitions: &b})
	}

	attached := order(1, 20)
	p.apply(begin(schema.BeginPartitions{Backfill: 1, Adds: true}), p.a.Read(1, attached), p.a.Sweep(1))
	p.expect(below, first, last, above, refilled, foreign, attached)

	p.apply(begin(schema.BeginPartitions{Backfill: 2, Regions: regions}), p.a.Read(2, refilled), p.a.Insert(late),
		p.a.Sweep(2))
	left := []Row{below, above, refilled, foreign, attached, late}
	if !p.target.Pace().SweepsRegions {
		left = append(left, first, last)
	}
	p.expect(left...)
}

func survivesRepeatedBegin(p *pipeline) {
	live, gone := order(1, 1), order(1, 2)
	p.Write(p.a.Insert(live), p.a.Insert(gone))
	opening := []Record{p.a.Begin(1, Orders, schema.Scope{}), p.a.Read(1, live)}
	p.apply(opening...)
	p.apply(append(opening, p.a.Sweep(1))...)
	p.expect(live)
}

// A backfill leaves out a row that the stream touched, so that update is all that saves it from the sweep.
func keepsUnchangedUpdate(p *pipeline) {
	touched, gone := order(1, 1), order(1, 2)
	p.apply(p.a.Insert(touched), p.a.Insert(gone))
	p.apply(p.a.Begin(1, Orders, schema.Scope{}), p.a.Update(touched, touched), p.a.Sweep(1))
	p.expect(touched)
}

func truncates(p *pipeline) {
	stored, back, foreign, brief, fresh := order(1, 1), order(2, 2), order(1, 3), order(3, 4), order(4, 5)
	p.apply(p.a.Insert(stored), p.a.Insert(back), p.b.Insert(foreign))
	p.apply(p.a.Insert(brief), p.a.Truncate(Orders), p.a.Insert(back), p.a.Insert(fresh))
	p.expect(back, foreign, fresh)
}
