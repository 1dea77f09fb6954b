package audit

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/verify/compare"
	"github.com/shardstream/shardstream/internal/lists"
)

const (
	// Differences are too many to mend if they are over manyRows, and over one in manyShare of the view's rows.
	manyRows, manyShare = 100, 100
	// maxRemembered bounds a view's record. A row beyond it that differs again is mended again.
	maxRemembered  = 10_000
	maxDeadLetters = 100_000
)

// tally is what a pass has found.
type tally struct {
	// Rows counts those that the view should hold, and Differing those that it has wrong.
	Rows      int64 `json:"rows"`
	Differing int64 `json:"differing"`
	// Again counts the differing rows that the last pass had mended, and Orphaned those whose tenant no shard has.
	Again    int64 `json:"again"`
	Orphaned int64 `json:"orphaned"`
	// Repaired has the hashes of the identities that were mended, in this pass or before, and have not been right
	// since.
	Repaired []uint64 `json:"repaired,omitempty"`
}

func tooMany(differing, rows int64) bool { return differing > manyRows && differing*manyShare > rows }

// size is how many rows the view should hold. Until all are read it is an estimate.
func (p *pass) size(last tally) int64 {
	read := p.Cursor.ShardsRead()
	if p.Cursor.Paging || read == 0 {
		return p.Rows
	}
	return max(last.Rows, int64(float64(p.Rows)/read))
}

// admit counts a slice's differences, and gives those that may be mended. fresh is how many of those this pass has not
// mended before: an index entry under a wrong key is met in both halves of a walk.
//
// After a pass with too many, the next mends nothing before its end. Otherwise each pass would mend its first hundred,
// and so in time carry out what the guard has refused.
func (p *pass) admit(
	last tally, differences []*compare.Difference, orphaned map[*compare.Difference]bool,
) (mendable []*compare.Difference, fresh int) {
	before, met := lists.Set(last.Repaired), lists.Set(p.Repaired)
	var again, first []uint64
	for _, d := range differences {
		hash := xxhash.Sum64String(d.Identity)
		switch {
		case met[hash] && before[hash]:
			continue
		case orphaned[d]:
			p.Orphaned++
		case met[hash]:
			mendable = append(mendable, d)
			continue
		case before[hash]:
			p.Again, again = p.Again+1, append(again, hash)
		default:
			mendable, first = append(mendable, d), append(first, hash)
		}
		p.Differing++
	}
	if tooMany(p.Differing, p.size(last)) || tooMany(last.Differing, last.Rows) && !p.Cursor.Done {
		mendable, first = nil, nil
	}
	p.Repaired = slices.Concat(p.Repaired, again, first)
	p.Repaired = p.Repaired[:min(len(p.Repaired), maxRemembered)]
	return mendable, len(first)
}

// problem describes what the guards have kept the pass from mending, or is empty.
func (p *pass) problem(last tally, r *Report) string {
	repair := fmt.Sprintf("run `shardstream verify --repair --target %s --table %s`", r.Target, r.Table)
	var problems []string
	if size := p.size(last); tooMany(p.Differing, size) {
		return fmt.Sprintf("%d rows differ from the shards, of about %d, which is too many to mend unasked: "+
			"make sure that the shards are right, and %s", p.Differing, size, repair)
	}
	if p.Orphaned > 0 {
		problems = append(problems, fmt.Sprintf("it has %s of tenants that no shard has: "+
			"restore them on their shard, or if they are meant to be gone, %s", rows(p.Orphaned), repair))
	}
	if p.Again > 0 {
		problems = append(problems, fmt.Sprintf("it has %s wrong again after repair: "+
			"stop whatever else writes to it, and %s", rows(p.Again), repair))
	}
	return strings.Join(problems, "; ")
}

func rows(count int64) string {
	if count == 1 {
		return "1 row"
	}
	return fmt.Sprint(count, " rows")
}

// withoutDeadLetters gives a view's differences, apart from the rows that its target has rejected. Status reports those
// already, and the target would reject them again.
func withoutDeadLetters(ctx context.Context, v *view) ([]*compare.Difference, error) {
	if !v.differs() {
		return nil, nil
	}
	ctx, done := v.request(ctx)
	defer done()
	listed, total, err := v.target.DeadLetters(ctx, maxDeadLetters)
	if err == nil && total > len(listed) {
		err = fmt.Errorf("the target has over %d dead letters, too many to tell from differences: "+
			"see `shardstream dead-letters list`", maxDeadLetters)
	}
	rejected := map[string]bool{}
	for _, letter := range listed {
		if letter.Table == v.Report.Table {
			rejected[letter.Identity] = true
		}
	}
	return lists.Filter(v.compared.Differences, func(d *compare.Difference) bool { return !rejected[d.Identity] }), err
}
