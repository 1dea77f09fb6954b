package capture

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

const (
	// maxIncompleteBytes is for all shards of a process together, and holds two to three million rows. A shard can
	// always use minIncompleteBytes, whatever the others hold.
	maxIncompleteBytes, minIncompleteBytes = 256 << 20, 1 << 20
	// incompleteRowBytes is the memory that a row takes besides its identity.
	incompleteRowBytes = 72
)

var incompleteBytes atomic.Int64

// incompleteRows lists the rows that have had a partial record, until a whole one has followed. It is only in memory:
// the slot stays behind their updates, so a new session lists them again.
type incompleteRows struct {
	// added wakes the worker, and awaited ends its pause.
	added, awaited chan struct{}

	mu     sync.Mutex
	queues map[relationName]*rowQueue
	size   int
}

type relationName struct{ table, tenant string }

// rowQueue is one relation's incomplete rows, so that a lock on one table delays no other.
type rowQueue struct {
	relationName
	// columns names all that the rows' updates have omitted. latest is the omission that was last added to it.
	columns []string
	latest  *omission
	// rows have yet to be published, and are in the WAL's order. waiting has those that no read has begun for.
	rows    []incompleteRow
	waiting map[string]struct{}
	// since is the first commit whose rows consumers are not certain to get.
	since schema.LSN

	// These belong to the worker.
	batchRows    int
	failingSince time.Time
}

type incompleteRow struct {
	identity string
	commit   schema.LSN
}

func newIncompleteRows() *incompleteRows {
	return &incompleteRows{
		added: make(chan struct{}, 1), awaited: make(chan struct{}, 1), queues: map[relationName]*rowQueue{},
	}
}

// add lists a row, unless it is waiting already. It returns the row's queue if that has to be abandoned for its size.
func (in *incompleteRows) add(
	shape *source.Shape, omitted *omission, identity []byte, commit schema.LSN,
) (overflowing *rowQueue) {
	in.mu.Lock()
	defer in.mu.Unlock()
	name := relationName{shape.Name, shape.Tenant()}
	q := in.queues[name]
	if q == nil {
		q = &rowQueue{relationName: name, since: commit, waiting: map[string]struct{}{}, batchRows: firstBatchRows}
		in.queues[name] = q
	}
	if q.latest != omitted {
		q.columns, q.latest = lists.Union(q.columns, omitted.names), omitted
	}
	if _, waits := q.waiting[string(identity)]; waits {
		return nil
	}
	row := incompleteRow{string(identity), commit}
	q.rows, q.waiting[row.identity] = append(q.rows, row), struct{}{}
	retry.Wake(in.added)
	if in.grow(len(identity)+incompleteRowBytes) > maxIncompleteBytes && in.size > minIncompleteBytes {
		return q
	}
	return nil
}

func (in *incompleteRows) grow(bytes int) (inProcess int64) {
	in.size += bytes
	return incompleteBytes.Add(int64(bytes))
}

func (in *incompleteRows) list() []*rowQueue {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Collect(maps.Values(in.queues))
}

// next returns the identities of a queue's first batch, and whether more rows follow. From now on, another update of
// such a row lists it again.
func (in *incompleteRows) next(q *rowQueue) (identities []string, more bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, row := range q.rows[:min(len(q.rows), q.batchRows)] {
		identities = append(identities, row.identity)
		delete(q.waiting, row.identity)
	}
	return identities, len(q.rows) > len(identities)
}

// pop removes a queue's first rows, once they have been published.
func (in *incompleteRows) pop(q *rowQueue, count int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.release(q, min(count, len(q.rows)))
}

func (in *incompleteRows) release(q *rowQueue, count int) {
	for _, row := range q.rows[:count] {
		in.grow(-len(row.identity) - incompleteRowBytes)
	}
	clear(q.rows[:count])
	q.rows = q.rows[count:]
	if len(q.rows) == 0 {
		q.rows, q.waiting = nil, map[string]struct{}{} // a map never shrinks
	}
}

// drop forgets a queue.
func (in *incompleteRows) drop(q *rowQueue) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.release(q, len(q.rows))
	if in.queues[q.relationName] == q {
		delete(in.queues, q.relationName)
	}
}

// columnsOf names all that the updates of a queue's rows have omitted.
func (in *incompleteRows) columnsOf(q *rowQueue) []string {
	in.mu.Lock()
	defer in.mu.Unlock()
	return q.columns
}

// confirm says that consumers are certain to get all the rows that were popped.
func (in *incompleteRows) confirm() {
	in.mu.Lock()
	defer in.mu.Unlock()
	for name, q := range in.queues {
		if len(q.rows) == 0 {
			delete(in.queues, name)
		} else {
			q.since = q.rows[0].commit
		}
	}
}

// through names, by table, the columns that may be lacking for transactions up to a commit. It returns nil if none are.
func (in *incompleteRows) through(commit schema.LSN) (columns map[string][]string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, q := range in.queues {
		if q.since > commit {
			continue
		}
		if columns == nil {
			columns = map[string][]string{}
		}
		columns[q.table] = lists.Union(columns[q.table], q.columns)
	}
	return columns
}

// limit lowers an LSN to that of the first commit with an incomplete row. A slot at that LSN still sends the commit.
func (in *incompleteRows) limit(lsn schema.LSN) schema.LSN {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, q := range in.queues {
		lsn = min(lsn, q.since)
	}
	return lsn
}

// close gives the rows' memory back to the process's other sessions.
func (in *incompleteRows) close() {
	for _, q := range in.list() {
		in.drop(q)
	}
}
