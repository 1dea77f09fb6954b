package store

import (
	"bytes"
	"context"
	"encoding/binary"
	"strconv"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/gsi/internal/traffic"
	"github.com/shardstream/shardstream/internal/pg"
)

// Page asks for some of one key's entries, in the order of their positions, and then holds them.
type Page struct {
	Key []byte
	// Window has the positions that the page may hold. Only an ordered index takes Descending.
	Window     index.Window
	Descending bool
	Limit      int
	// Memory counts the entries of all the pages of one answer. Once it refuses, entries are left out, and the caller
	// must refuse the answer.
	Memory *traffic.Account

	Matches []index.Match
	// More is set if the key has entries beyond Limit.
	More bool
	// Intact is set if the statement that read the page found the markers of the entries.
	Intact bool

	// bytes is what Memory has counted for it.
	bytes int
}

// Reset gives up the matches, so that the page can be read again.
func (p *Page) Reset() {
	p.Memory.Add(-p.bytes)
	p.Matches, p.More, p.bytes = nil, false, 0
}

// selectPagesSQL reads a page for each of several keys. The last column is the key's place, from 1.
func (ix *Index) selectPagesSQL() string {
	if !ix.SortsByID() {
		return ix.selectRangesSQL()
	}
	return `SELECT e.*, k.n
		FROM ROWS FROM (unnest($1::text[]), unnest($2::text[]), unnest($3::int[]))
			WITH ORDINALITY k(key, first, most, n),
		LATERAL (SELECT id, long_id, source, shard_key, entry, xmin FROM ` + ix.entries + `
			WHERE key = k.key AND id >= k.first ORDER BY id LIMIT k.most) e`
}

// ReadPage reads one page, in a statement that it may share with concurrent callers.
func (ix *Index) ReadPage(ctx context.Context, page Page) (Page, error) {
	return ix.pages.Do(ctx, page)
}

// ReadPages fills pages in one statement, which reads the marker as one more key.
func (ix *Index) ReadPages(ctx context.Context, pages []*Page) error {
	if !ix.SortsByID() {
		return ix.readRanges(ctx, pages)
	}
	var keys, firsts pg.TextArray
	limits := make([]int32, len(pages)+1)
	for i, p := range pages {
		keys.Add(p.Key)
		firsts.AddString(p.Window.From)
		limits[i] = int32(p.Limit + 1)
	}
	keys.AddString(markerKey)
	firsts.AddString("")
	limits[len(pages)] = 1
	intact := false
	rows, _ := ix.store.db.Query(ctx, ix.selectPages, &keys, &firsts, limits)
	defer rows.Close()
	for rows.Next() {
		v := rows.RawValues()
		place := int(binary.BigEndian.Uint64(v[6]) - 1)
		if place == len(pages) {
			var digits [10]byte
			intact = bytes.Equal(v[2], strconv.AppendUint(digits[:0], uint64(binary.BigEndian.Uint32(v[5])), 10))
			continue
		}
		p := pages[place]
		if len(p.Matches) == p.Limit {
			p.More = true
		} else {
			p.add(v, nil, "")
		}
	}
	for _, p := range pages {
		p.Intact = intact
	}
	return rows.Err()
}

// add takes the first columns of selectPagesSQL, and copies them all in one allocation.
func (p *Page) add(v [][]byte, sort []byte, table string) {
	p.bytes += index.MatchBytes + len(v[4])
	if !p.Memory.Add(index.MatchBytes + len(v[4])) {
		return
	}
	m := index.Match{Table: table}
	joined := string(v[0]) + string(v[1]) + string(v[2]) + string(v[3]) + string(v[4]) + string(sort)
	for i, field := range [...]*string{&m.ID, &m.LongID, &m.Shard, &m.ShardKey, (*string)(&m.Entry)} {
		*field, joined = joined[:len(v[i])], joined[len(v[i]):]
	}
	m.Sort = joined
	p.Matches = append(p.Matches, m)
}
