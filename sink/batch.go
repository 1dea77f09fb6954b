package sink

import (
	"context"
	"errors"
	"slices"

	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/schema"
)

// Handler stores changes together with the checkpoints that say how far it has got. It is called one method at a time.
type Handler interface {
	// Checkpoints gives the latest checkpoint that Apply has stored for each partition that has one.
	Checkpoints(ctx context.Context) ([]Checkpoint, error)
	// Apply stores a batch's work, and its checkpoints with it or after it. It must not keep the batch's memory.
	//
	// If it stores both in one transaction, it is given each change exactly once, and each shard key's in order.
	// Otherwise a crash repeats changes, and it must keep whichever of a row's changes has the highest Version.
	// That includes a delete: keep its Version as a tombstone, or a repeated insert brings the row back for a while.
	Apply(ctx context.Context, batch *Batch) error
}

// Batch is what the log adds between two sets of checkpoints. It may have no work.
type Batch struct {
	Work        []*Work
	Checkpoints []Checkpoint
	// Step is nil for a subscriber.
	Step *SweepStep
	// Awaited is set if somebody is waiting for the progress that these checkpoints record.
	Awaited bool
	// Unfinished lists the transactions that may have more changes in a later batch. Finished lists those that this
	// batch brings to an end, among them all that an earlier batch left unfinished.
	Unfinished, Finished []Transaction

	// bulk is set if one of Finished is large, or has truncated a table.
	bulk bool
}

// Work is a batch's part for one view. Apply the changes first, and then the sweeps.
type Work struct {
	View View
	// Changes are in log order within each partition, and so for each row.
	Changes []*Change
	Sweeps  []Sweep
	// Pack holds the changes instead, for a Target whose Pace asks for that.
	Pack Pack
}

// Change is one row's change. An update never changes the row's identity: that arrives as a delete and a create.
type Change struct {
	Table *schema.Table
	Op    schema.Op
	// Before is nil for Create and Read, and After for Delete. If Table is KeyOnly, Before has only the identity.
	Before, After schema.Row
	// Key is the Kafka record's key: the shard key's text, a reference table's name, or a local row's identity.
	Key []byte
	// Value is the record's JSON. A view with a mask gets none.
	Value []byte

	// Source is the shard that made the change, and Position its place in that shard's WAL.
	Source    string
	Position  schema.Position
	Partition int
	// Version is the record's offset. It orders all changes of a row, whichever shard made them.
	Version int64
	// Reloading is set while a backfill of the table is open. The row must then take the new Version even if nothing
	// stored has changed, or the backfill's sweep would remove it.
	Reloading bool
	// FirstLoad is set with Reloading if no view of the table has ever held all of the source's rows.
	FirstLoad bool
	// Lossy and Encoding are the headers schema.HeaderLossy and schema.HeaderEncoding.
	Lossy    bool
	Encoding string
	// Repair is set for a row that was read again because this target may have it wrong. A subscriber gets none.
	Repair *schema.Repair
	// Omitted names the columns whose values After lacks, because an update of a KeyOnly table did not send them. They
	// read as NULL. An Update with the whole row follows later, and a subscriber gets only that.
	Omitted []string
}

// KeyOnly tells whether Before has only the row's identity.
func (c *Change) KeyOnly() bool { return c.Before != nil && (c.Table.KeyOnly || c.Repair != nil) }

// Row is the row after the change, or before it for a delete.
func (c *Change) Row() schema.Row {
	if c.After != nil {
		return c.After
	}
	return c.Before
}

// IsNoOp tells whether a view with this projection may skip the change.
func (c *Change) IsNoOp(p *schema.Projection) bool {
	return c.Op == schema.Update && !c.Reloading && p.Same(c.Before, c.After)
}

// Sweep removes the rows that were last written in one partition with a version below Below. It ends a backfill,
// whose rows all have higher versions, so it removes what the shard no longer has. A TRUNCATE is a sweep too.
type Sweep struct {
	Partition int
	Below     int64
	// Source narrows it to rows last written by one shard, unless it is empty.
	Source string
	// Keys narrows it to rows with these values of Change.Key, unless there are none.
	Keys []string
	// Regions narrows it to the rows whose identities they hold, as when a partition was dropped. A subscription gets
	// none unless its Filter says that the handler tests them.
	Regions schema.Regions
	// Commit is that of a TRUNCATE's transaction, and otherwise 0.
	Commit schema.LSN
}

// Removes tells whether the sweep covers a row that was last written by a change with these fields.
// It does not test Regions.
func (s Sweep) Removes(source, key string, partition int, version int64) bool {
	return partition == s.Partition && version < s.Below && (s.Source == "" || s.Source == source) &&
		(len(s.Keys) == 0 || slices.Contains(s.Keys, key))
}

// Checkpoint is how far a Handler has got in one Kafka partition.
type Checkpoint struct {
	Partition int
	// Revision rises with each write. If two processes can write to one store, Apply should give ErrFenced for
	// a revision that is not above the stored one, and store nothing.
	Revision int64
	// Ledger is the content, as JSON. Store it and give it back unchanged.
	Ledger []byte
	// Follows narrows that check: the revision must be the stored one plus 1. This also reveals a store that has
	// lost commits. Only a rebuild's reset of the checkpoints leaves it unset.
	Follows bool
}

var (
	// ErrFenced means that another writer has taken over a partition.
	ErrFenced = errors.New("another writer has taken over a partition")
	// ErrLogLost means that the topic no longer continues where the checkpoints end: it was recreated or truncated,
	// or retention has deleted records that were not yet read. A subscriber must then delete its rows and its
	// checkpoints, and call Backfill. The rows cannot stay, since a new topic's versions start again at 0.
	ErrLogLost = checkpoint.ErrLogLost
)
