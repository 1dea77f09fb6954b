package store

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/internal/pg"
)

// In an index that is ordered, or has several tables, a page is a range of each table's primary key. It starts with one
// descent of the B-tree, and so costs the same however deep it is.

// selectRangesSQL reads several ranges. Each takes one branch, which stands for a table and a direction.
// The last column is the range's place, from 1. A row with the place 0 says that the markers are there.
func (ix *Index) selectRangesSQL() string {
	var branches []string
	for i, p := range ix.parts {
		for _, descending := range []bool{false, true} {
			if descending && !ix.IsOrdered() {
				continue
			}
			branches = append(branches, fmt.Sprintf(`(SELECT id, long_id, source, shard_key, entry, key FROM %s
				WHERE k.branch = %d AND (key, id) >= (k.from_key, k.from_id) AND (key, id) < (k.to_key, k.to_id)
				ORDER BY key %[3]s, id %[3]s LIMIT k.most)`,
				p.entries, branchOf(i, descending), map[bool]string{false: "ASC", true: "DESC"}[descending]))
		}
	}
	return `SELECT e.*, k.n
		FROM ROWS FROM (unnest($1::text[]), unnest($2::text[]), unnest($3::text[]), unnest($4::text[]),
			unnest($5::int[]), unnest($6::int[])) WITH ORDINALITY k(from_key, from_id, to_key, to_id, most, branch, n),
		LATERAL (` + strings.Join(branches, " UNION ALL ") + `) e
		UNION ALL SELECT NULL, NULL, NULL, NULL, NULL, NULL, 0 WHERE ` + ix.allIntactSQL()
}

func branchOf(part int, descending bool) int32 {
	if descending {
		return -1 - int32(part)
	}
	return int32(part)
}

func (ix *Index) readRanges(ctx context.Context, pages []*Page) error {
	var fromKeys, fromIDs, toKeys, toIDs pg.TextArray
	var limits, branches []int32
	for _, page := range pages {
		for i, p := range ix.parts {
			from, to := p.Addresses(string(page.Key), page.Window)
			fromKeys.AddString(from.Key)
			fromIDs.AddString(from.ID)
			toKeys.AddString(to.Key)
			toIDs.AddString(to.ID)
			limits, branches = append(limits, int32(page.Limit+1)), append(branches, branchOf(i, page.Descending))
		}
	}
	intact := false
	rows, _ := ix.store.db.Query(ctx, ix.selectPages, &fromKeys, &fromIDs, &toKeys, &toIDs, limits, branches)
	defer rows.Close()
	for rows.Next() {
		v := rows.RawValues()
		place := int(binary.BigEndian.Uint64(v[6])) - 1
		if place < 0 {
			intact = true
			continue
		}
		page, table := pages[place/len(ix.parts)], ""
		if len(ix.From) > 0 {
			table = ix.parts[place%len(ix.parts)].View.Table
		}
		page.add(v, v[5][min(len(v[5]), len(page.Key)+len(index.SortMark)):], table)
	}
	for _, page := range pages {
		if len(ix.parts) > 1 {
			page.merge()
		}
		page.Intact, page.More = intact, len(page.Matches) > page.Limit
		page.Matches = page.Matches[:min(len(page.Matches), page.Limit)]
	}
	return rows.Err()
}

// merge sorts the matches of several tables by their positions.
func (p *Page) merge() {
	slices.SortFunc(p.Matches, func(a, b index.Match) int {
		return cmp.Or(strings.Compare(a.Sort, b.Sort), strings.Compare(a.Table, b.Table), strings.Compare(a.ID, b.ID))
	})
	if p.Descending {
		slices.Reverse(p.Matches)
	}
}
