package sinktest

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// RunShapes tests a kind of target against the part of the contract that is about tables of other shapes than Orders.
func RunShapes(t *testing.T, subject Subject) {
	s := newSuite(t, subject)
	defer s.wait()
	reordered := shaped(rowKey("email", "order_id"))
	for name, shapes := range map[string][2]*schema.Table{
		"local rows with the same ids on two shards": {shaped(local), shaped(local)},
		"a nullable shard key":                       {shaped(nullableKey), shaped(nullableKey)},
		"one schema a tenant":                        {shaped(perSchema), shaped(perSchema)},
		"a row key in another order than the table":  {reordered, reordered},
		"old rows that have only the identity":       {shaped(keyOnly), shaped(keyOnly, nullableKey)},
		"a shard key that one shard lacks":           {shaped(local, keyOnly), Orders},
		"columns that one shard has renamed":         {withRenames, Orders},
	} {
		s.runWith("a random history of "+name, 2, shapes, randomHistory(1))
	}
	s.runWith("keeps a row that gains and loses its shard key", 2, [2]*schema.Table{shaped(nullableKey)}, changesOwner)
	s.run("follows columns that are renamed shard by shard", 2, followsRenames)
	s.run("finds old rows by their identity once they have no more", 2, becomesKeyOnly)
	s.run("sweeps many tenants in one batch", 2, sweepsTenants)
	renamedKey := shaped(renamed("merchant_id", "tenant_id"))
	for name, m := range map[string]migration{
		"a new row key":                     {to: shaped(rowKey("order_id", "email")), rebuilds: subject.FixedKey},
		"a shard key that becomes nullable": {to: shaped(nullableKey), rebuilds: subject.FixedKey},
		"a renamed shard key":               {to: renamedKey, rebuilds: subject.FixedKey},
		"a table that becomes local":        {to: shaped(local), rebuilds: subject.FixedKey},
		"a shard key that becomes NOT NULL": {from: shaped(nullableKey), to: Orders},
		"a local table that gains a key":    {from: shaped(local), to: Orders, rebuilds: true},
		"tenants that get a schema each":    {to: shaped(perSchema), rebuilds: true},
		"a reference table that is sharded": {from: shaped(reference), to: Orders, rebuilds: true},
	} {
		s.runWith("ends right after "+name, 2, [2]*schema.Table{m.from, m.from}, m.test)
	}
}

var withRenames = shaped(renamed("email", "address"), renamed("note", "memo"))

func changesOwner(p *pipeline) {
	owned, foreign := order(1, 1), order(4, 1)
	loose := owned
	loose.Merchant, loose.Home = 0, "a"
	p.apply(p.a.Insert(loose), p.b.Insert(foreign))
	p.expect(loose, foreign)
	p.apply(p.a.Delete(loose), p.a.Insert(owned))
	p.expect(owned, foreign)
	p.apply(p.a.Delete(owned), p.a.Insert(loose))
	p.expect(loose, foreign)
	p.expectAudited(loose, foreign)
}

func followsRenames(p *pipeline) {
	changed, deleted, kept, behind := order(1, 1), order(1, 2), order(2, 3), order(4, 4)
	p.Write(p.a.Backfill(1, schema.Scope{}, changed, deleted, kept)...)
	p.Write(p.b.Backfill(1, schema.Scope{}, behind)...)

	names := []string{"address", "email", "memo", "note"}
	after := changed.withEmail("other@example.com").withNote("paid")
	p.apply(p.a.Migrate(withRenames, schema.Gap{Columns: names, Renamed: names}), p.a.Update(changed, after),
		p.a.Delete(deleted), p.b.Update(behind, behind.withNote("sent")), p.a.Progress())
	p.expect(after, kept, behind.withNote("sent"))
	follows := p.target.Pace().FollowsRenames
	complete, paused := p.completeness("a")
	require.Equal(p.t, follows, complete)
	require.Empty(p.t, paused)

	p.apply(p.a.Backfill(2, schema.Scope{IfMissing: true}, after, kept)...)
	p.expectAudited(after, kept, behind.withNote("sent"))
}

func becomesKeyOnly(p *pipeline) {
	moved, deleted, back := order(1, 1), order(2, 2), order(3, 3)
	p.apply(p.a.Insert(moved), p.a.Insert(deleted), p.a.Insert(back))

	after := moved.withEmail("other@example.com").withNote("")
	away := back.withEmail("away@example.com").withNote("away")
	p.apply(p.a.Migrate(shaped(keyOnly), schema.Gap{}), p.a.Update(moved, after), p.a.Delete(deleted),
		p.a.Update(back, away), p.a.Update(away, back))
	p.expect(after, back)

	p.apply(p.a.Update(after, moved), p.a.Delete(back), p.a.Insert(away))
	p.expect(moved, away)
}

func sweepsTenants(p *pipeline) {
	var inserts, backfills []Record
	var rows []Row
	for merchant := int64(1); merchant <= 30; merchant++ {
		inserts = append(inserts, p.a.Insert(order(merchant, 1)), p.a.Insert(order(merchant, 2)))
	}
	for merchant := int64(1); merchant <= 30; merchant++ {
		live := order(merchant, 1)
		rows = append(rows, live)
		if merchant%3 == 0 {
			rows = append(rows, order(merchant, 2))
			continue
		}
		scope := schema.Scope{Keys: []string{string(Orders.RecordKey(live.Tuple(Orders))), `it's "no\ tenant"`}}
		backfills = append(backfills, p.a.Backfill(merchant, scope, live)...)
	}
	p.apply(inserts...)
	p.apply(backfills...)
	p.expect(rows...)
}

// migration changes a table's key one shard at a time. A nil from is Orders.
type migration struct {
	from, to *schema.Table
	// rebuilds is set if the view has to pause with sink.Rekeyed. Otherwise it must not pause.
	rebuilds bool
}

func (m migration) test(p *pipeline) {
	shards := []*shard{{Source: p.a, firstMerchant: 1}, {Source: p.b, firstMerchant: 4}}
	// load gives each shard's rows as its shape has them now.
	load := func(s *shard, note string) []Record {
		s.rows, s.backfill = nil, s.backfill+1
		for id := range int64(4) {
			s.rows = append(s.rows, s.own(order(s.firstMerchant+id%3, id).withNote(note)))
		}
		return append(s.Backfill(s.backfill, schema.Scope{}, s.rows...), s.Progress())
	}
	rows := func() []Row { return append(append([]Row{}, shards[0].rows...), shards[1].rows...) }
	for _, s := range shards {
		p.Write(load(s, "old")...)
	}
	p.CatchUp(p.target)
	old := rows()
	for _, s := range shards {
		p.Write(s.Migrate(m.to, schema.Gap{Rows: true}))
		p.apply(load(s, "new")...)
		complete, paused := p.completeness(s.Name)
		require.Equal(p.t, m.rebuilds, sink.IsRekeyed(paused), "paused: %s", paused)
		require.Equal(p.t, !m.rebuilds, complete)
		if !m.rebuilds {
			p.expect(rows()...)
		}
	}
	if m.rebuilds {
		planned, err := managed.Plan(p.t.Context(), p.target, Shapes(m.to))
		require.NoError(p.t, err)
		next := planned[0]
		next.Generation, next.Nonce = p.view.Generation+1, newNonce()
		p.create(next)
		p.apply(append(load(shards[0], "new"), load(shards[1], "new")...)...)
		p.expect(old...)

		next.Serving, p.view.Serving = true, false
		p.run(append(p.target.Update(next), p.target.Drop(p.view)...))
		p.view = next
	}
	gone := shards[0].rows[0]
	shards[0].rows = shards[0].rows[1:]
	p.apply(p.a.Delete(gone))
	p.expect(rows()...)
	p.expectAudited(rows()...)
}

func (p *pipeline) completeness(source string) (complete bool, paused string) {
	checkpoints, err := managed.ReadCheckpoints(p.t.Context(), p.target)
	require.NoError(p.t, err)
	return checkpoints.Complete(p.view.ID(), source)
}
