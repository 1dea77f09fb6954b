package schema

import (
	"fmt"
	"strings"
	"time"
)

// The headers of a record in the changes topic.
const (
	HeaderPosition = "position"
	HeaderTable    = "table"
	HeaderSchema   = "schema"
	// HeaderBackfill names the backfill that read the row.
	HeaderBackfill = "backfill"
	// HeaderRepair holds a Repair as JSON.
	HeaderRepair = "repair"
	// HeaderOmitted lists, as JSON, the present and former names of the columns whose values an update did not send.
	// It marks a partial record: a Read, of a backfill that never begins, in which those values are null. The record
	// stands for an Update if it has an old row, and else for a Create. The whole row follows later, as an Update.
	// If the update changed the row's identity, the Delete of the old one has this header too.
	HeaderOmitted = "omitted"
	// HeaderEncoding names the encoding of the row's database, unless that is UTF-8. The record itself is always UTF-8.
	HeaderEncoding = "encoding"
	// HeaderLossy marks a streamed row that has a character which Postgres would convert back to other bytes.
	HeaderLossy = "lossy"
	// HeaderPiece marks a slice of a value too large for one record.
	HeaderPiece = "piece"
	// HeaderCommit holds the Commit at which capture published a record, unless the record's own value has that.
	HeaderCommit = "commit"
	// HeaderUnfinished marks the last record of a Kafka batch, if its transaction may have more in that partition.
	HeaderUnfinished = "unfinished"
	// HeaderControl holds a Control as JSON. Such a record has no key and no value.
	HeaderControl = "control"
)

// MaxRowBytes is the largest row that capture carries, measured in Postgres text.
const MaxRowBytes = 256 << 20

// Piece places a slice within its value. All pieces of a value have the same position.
type Piece struct {
	Index, Count uint64
	// Checksum is the CRC-32 (IEEE) of the whole value. It keeps apart the pieces of two capture processes
	// whose configurations encode the same change differently.
	Checksum uint64
}

// Append appends the piece header's value: index:count:checksum.
func (p Piece) Append(dst []byte) []byte {
	return fmt.Appendf(dst, "%d:%d:%d", p.Index, p.Count, p.Checksum)
}

// ParsePiece undoes Append.
func ParsePiece(header []byte) (Piece, error) {
	var n [3]uint64
	if err := parseNumbers(header, n[:]); err != nil || n[0] >= n[1] {
		return Piece{}, ErrMalformed
	}
	return Piece{n[0], n[1], n[2]}, nil
}

// Repair marks a Read of a row that was read again by key, for one target. If the shard has no such row, the record has
// the identity in place of an old row, and no new row. Its backfill has no Begin, so other consumers ignore it.
type Repair struct {
	// Target is as in Scope.
	Target string `json:"target"`
	// Places are addresses at which the target was seen to hold the row, if its identity is not enough to find it
	// there.
	// For an index they are keys.
	Places []string `json:"places,omitempty"`
}

// Control is a record about the stream itself. It goes to every partition, and exactly one field is set.
type Control struct {
	Era      *Era      `json:"era,omitempty"`
	Progress *Progress `json:"progress,omitempty"`
	Begin    *Begin    `json:"begin,omitempty"`
	Sweep    *Sweep    `json:"sweep,omitempty"`
	Truncate *Truncate `json:"truncate,omitempty"`
	Gap      *Gap      `json:"gap,omitempty"`

	PartialProgress *PartialProgress `json:"partial_progress,omitempty"`
	BeginPartitions *BeginPartitions `json:"begin_partitions,omitempty"`
}

// Era says how the era of its position follows the one before. With no field set, history is broken.
type Era struct {
	// Fork is where the shard left the previous era's timeline. What was published before it still stands.
	Fork LSN `json:"fork,omitempty"`
	// Drained says that the previous era was published to its end, and that nothing was written since.
	Drained bool `json:"drained,omitempty"`
	// SlotLost says that history is broken only in that some changes will never be published. The shard has every
	// commit that was.
	SlotLost bool `json:"slot_lost,omitempty"`
}

// Progress says that the partition holds all that the source committed before the record's position.
type Progress struct {
	// Beat counts the source's heartbeats.
	Beat int64 `json:"beat,omitempty"`
	// Time is taken just before the position's commit, by the capture process's clock.
	Time time.Time `json:"time,omitzero"`
	// Partitions is how many partitions the pipeline uses.
	Partitions int `json:"partitions"`
	// Awaited asks consumers to store it at once, because a caller is waiting.
	Awaited bool `json:"awaited,omitempty"`
}

// PartialProgress is Progress for a consumer that applies partial records, and has no use for some columns.
// See HeaderOmitted.
type PartialProgress struct {
	Progress
	// Omitted names, by table, the columns whose values may have yet to be published.
	Omitted map[string][]string `json:"omitted"`
}

// Scope is what a backfill covers, and for whom.
type Scope struct {
	Table string `json:"table"`
	// Keys are shard keys. None means the whole table.
	Keys []string `json:"keys,omitempty"`
	// Target narrows the backfill to one target, or with "gsi" to all index stores.
	Target string `json:"target,omitempty"`
	// IfMissing leaves out the views that are complete already.
	IfMissing bool `json:"if_missing,omitempty"`
	// Moving narrows it to the keys of the open move. A target cannot tell which those are,
	// so the sweep of such a backfill removes nothing.
	Moving bool `json:"moving,omitempty"`
}

// Whole tells whether it covers every row of the table that the shard owns.
func (s Scope) Whole() bool { return len(s.Keys) == 0 && !s.Moving }

// Begin opens a backfill. Until its Sweep, every live row in scope is published again.
type Begin struct {
	Backfill int64 `json:"backfill"`
	Scope
	Schema string `json:"schema"`
}

// BeginPartitions opens a backfill of some of a table's partitions, for every target. It is no Begin with more fields,
// since a consumer that ignored those would sweep the rest of the table.
type BeginPartitions struct {
	Backfill int64  `json:"backfill"`
	Table    string `json:"table"`
	Schema   string `json:"schema"`
	// Adds is set if the backfill only adds rows, and its Sweep removes none. Otherwise it covers Regions.
	Adds    bool    `json:"adds,omitempty"`
	Regions Regions `json:"regions,omitempty"`
}

// Sweep closes a backfill: rows in its scope that are older than its Begin no longer exist.
type Sweep struct {
	Backfill int64 `json:"backfill"`
}

// Truncate removes every row that the source has published for the table.
type Truncate struct {
	Table string `json:"table"`
	// Absent adds that the source has no such table, so that a target with none of its rows is complete.
	Absent bool `json:"absent,omitempty"`
}

// MaxGapKeys is the most keys that a gap lists. With more, it covers the whole table.
const MaxGapKeys = 100

// Gap says that the table changed in a way that the WAL does not carry. A backfill heals it.
type Gap struct {
	Table string `json:"table"`
	// Rows is set when any row may be missing or wrong, as after a change to a key column.
	// Otherwise only the values of Columns may be.
	Rows    bool     `json:"rows,omitempty"`
	Columns []string `json:"columns,omitempty"`
	// Renamed lists those of Columns that are only the old and new names of a column whose values are unchanged.
	Renamed []string `json:"renamed,omitempty"`
	// Keys narrows the gap to some tenants of a PerSchema table. The source has then queued their backfill.
	Keys []string `json:"keys,omitempty"`
	// Schema is the table's shape from here on, if it is known.
	Schema string `json:"schema,omitempty"`
	// Problem is set while the table cannot be captured, and names the fix.
	Problem string `json:"problem,omitempty"`
	// Partitions, if set, narrows Rows.
	Partitions *PartitionGap `json:"partitions,omitempty"`
}

// PartitionGap says what a change to some of a table's partitions can have done, and which backfill heals it.
type PartitionGap struct {
	Backfill int64 `json:"backfill"`
	// Removal is set if rows have only gone, so that a copy lacks none.
	Removal bool `json:"removal,omitempty"`
	// Regions hold every row that may have gone.
	Regions Regions `json:"regions,omitempty"`
}

// Addresses tells whether a Scope's Target covers the target of this name: it is that name, or the name of its kind,
// such as gsi for gsi.a. An empty one covers all.
func Addresses(given, target string) bool {
	return given == "" || given == target || strings.HasPrefix(target, given+".")
}
