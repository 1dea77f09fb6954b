package schema

import "fmt"

// Commit identifies a transaction in a shard's WAL. A restored copy of the shard uses the same LSNs again, but at other
// times.
type Commit struct {
	LSN LSN `json:"lsn"`
	// Millis is the commit's time in Unix milliseconds, or 0 if that is unknown.
	Millis int64 `json:"ms"`
}

// Later returns the one of two commits that is later in the WAL, or if they are the same, one whose time is known.
func (c Commit) Later(other Commit) Commit {
	if other.LSN > c.LSN || other.LSN == c.LSN && c.Millis == 0 {
		return other
	}
	return c
}

// Append appends the commit header's value: lsn:milliseconds.
func (c Commit) Append(dst []byte) []byte { return fmt.Appendf(dst, "%d:%d", uint64(c.LSN), c.Millis) }

// ParseCommit undoes Append.
func ParseCommit(header []byte) (Commit, error) {
	var n [2]uint64
	err := parseNumbers(header, n[:])
	return Commit{LSN(n[0]), int64(n[1])}, err
}
