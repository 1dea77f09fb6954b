package managed

import "time"

// DeadLetter is a row that a target has rejected for good. It holds no value beyond the row's key.
//
// A target stores it with the version of the rejected change, and removes the row's older state so that users do not
// read that instead. A later change of the row, or a sweep that covers it, ends the dead letter.
type DeadLetter struct {
	Table  string `json:"table"`
	Source string `json:"shard"`
	// ShardKey is the change's Key, and Identity the row's within its table.
	ShardKey string    `json:"shard_key"`
	Identity string    `json:"key"`
	Reason   string    `json:"reason"`
	At       time.Time `json:"at"`
}
