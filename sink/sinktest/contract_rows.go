package sinktest

import (
	"fmt"
	"strings"
)

func order(merchant, id int64) Row {
	return Row{Merchant: merchant, Order: id, Email: fmt.Sprintf("m%do%d@example.com", merchant, id), Note: "new"}
}

func (r Row) withNote(note string) Row {
	r.Note = note
	return r
}

func (r Row) withEmail(email string) Row {
	r.Email = email
	return r
}

func followsChanges(p *pipeline) {
	noted, renamed, deleted, emptied := order(1, 1), order(2, 2), order(3, 3), order(4, 1<<62+1)
	p.apply(p.a.Insert(noted), p.a.Insert(renamed), p.b.Insert(deleted), p.b.Insert(emptied))
	p.expect(noted, renamed, deleted, emptied)

	const awkward = "it's \"paid\"\\\n\tżółć ☃"
	p.apply(p.a.Update(noted, noted.withNote(awkward)), p.a.Update(renamed, renamed.withEmail(noted.Email)),
		p.b.Delete(deleted), p.b.Update(emptied, emptied.withNote("")), p.b.Delete(order(5, 5)))
	p.expect(noted.withNote(awkward), renamed.withEmail(noted.Email), emptied.withNote(""))
}

func keepsReinsertedRows(p *pipeline) {
	back, brief, later, wavering := order(1, 1), order(1, 2), order(1, 3), order(1, 4)
	other := wavering.withEmail("other@example.com")
	p.apply(p.a.Insert(back), p.a.Delete(back), p.a.Insert(back.withNote("again")),
		p.a.Insert(brief), p.a.Delete(brief), p.a.Insert(later),
		p.a.Insert(wavering), p.a.Update(wavering, other), p.a.Update(other, wavering))
	p.expect(back.withNote("again"), later, wavering)

	p.apply(p.a.Delete(later), p.a.Delete(wavering), p.a.Insert(wavering))
	p.expect(back.withNote("again"), wavering)

	p.apply(p.a.Insert(later), p.a.Insert(brief))
	p.expect(back.withNote("again"), wavering, later, brief)
}

func keepsShardKeysApart(p *pipeline) {
	const email = "same@example.com"
	first, second, third, joined := order(1, 11).withEmail(email), order(2, 11).withEmail(email),
		order(3, 11).withEmail(email), order(11, 1).withEmail(email)
	p.apply(p.a.Insert(first), p.b.Insert(second), p.a.Insert(third), p.a.Insert(joined))
	p.expect(first, second, third, joined)

	p.apply(p.a.Delete(first), p.b.Update(second, second.withNote("paid")))
	p.expect(second.withNote("paid"), third, joined)
}

func ignoresRepeats(p *pipeline) {
	kept, deleted := order(1, 1), order(1, 2)
	inserts := []Record{p.a.Insert(kept), p.a.Insert(deleted)}
	p.Write(inserts...)
	p.Write(p.a.Update(kept, kept.withNote("paid")), p.a.Delete(deleted))
	p.apply(inserts...)
	p.expect(kept.withNote("paid"))

	p.apply(inserts...)
	p.expect(kept.withNote("paid"))
}

func storesPieces(p *pipeline) {
	large, small := order(1, 1).withNote(strings.Repeat("a long note ", 2000)+"ends"), order(2, 2)
	pieces := p.a.Insert(large).Pieces(3)
	p.apply(pieces[0], p.b.Insert(small), pieces[1])
	p.expect(small)

	p.apply(pieces[2])
	p.expect(small, large)
}

func followsAddedColumn(p *pipeline) {
	old, changed, behind := order(1, 1), order(1, 2), order(2, 3)
	p.apply(p.a.Insert(old), p.a.Insert(changed))

	added, discounted := order(1, 4), changed.withNote("paid")
	added.Coupon, discounted.Coupon = "spring", "autumn"
	p.apply(p.a.Insert(added), p.b.Insert(behind), p.a.Update(changed, discounted))
	if len(p.view.Columns) > 0 {
		added.Coupon, discounted.Coupon = "", ""
	}
	p.expect(old, added, behind, discounted)
}
