package pgcheckpoint

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strconv"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/sink"
)

// A checkpoint that comes as checkpoint.Parts is stored in three rows, so that an idle target writes little:
//
//	part                     ledger                                      written
//	the partition            the offset, and the key of the progress     each time, as the compare-and-set
//	-1 - the partition       the base; revision is its hash              when it has changed
//	random, < -progressKeys  the progress                                once for all partitions that have the same
//
// All are in one table, so that whatever empties or restores the checkpoints takes their parts along. A row of progress
// is referred to only by the transaction that inserts it. So once nothing refers to it, any writer may delete it.
const (
	progressKeys = 1 << 30
	// progressKey comes last in a partition's row. The line break is in no other ledger.
	progressKey = ",\n\"progress_in\":"
)

func baseKey(partition int) int { return -1 - partition }

// partRows are the rows that a batch's partitions refer to.
type partRows struct {
	keys    []int32
	hashes  []int64
	ledgers pg.TextArray
	// progress has the key of each distinct progress.
	progress map[string]int
}

func (r *partRows) add(key int, ledger []byte) {
	hash := sha256.Sum256(ledger)
	r.keys, r.hashes = append(r.keys, int32(key)), append(r.hashes, int64(binary.BigEndian.Uint64(hash[:])))
	r.ledgers.Add(ledger)
}

// split returns what goes in the partition's own row, and keeps the rest.
func (r *partRows) split(c sink.Checkpoint) []byte {
	parts, ok := checkpoint.Cut(c.Ledger)
	if !ok {
		return c.Ledger
	}
	r.add(baseKey(c.Partition), parts.Base)
	key, known := r.progress[string(parts.Progress)]
	if !known {
		key = -1 - progressKeys - rand.IntN(progressKeys)
		r.progress[string(parts.Progress)] = key
		r.add(key, parts.Progress)
	}
	return fmt.Appendf(nil, "{%s%s%d}", parts.Offset, progressKey, key)
}

// queue comes after the compare-and-set, which has locked the partitions. If a random key is taken, the transaction
// fails, and the consumer starts again.
func (r *partRows) queue(statements *pgx.Batch, schema pg.Schema) {
	if len(r.keys) == 0 {
		return
	}
	statements.Queue(schema.SQL(`
		WITH given AS (
			SELECT * FROM unnest($1::integer[], $2::bigint[], $3::text[]) u(part, hash, ledger)),
		changed AS (
			UPDATE {schema}.checkpoints c SET revision = hash, ledger = given.ledger FROM given
			WHERE c.part = given.part AND c.part >= $4 AND revision <> hash),
		unused AS (
			DELETE FROM {schema}.checkpoints WHERE part < $4 AND part::text <> ALL (ARRAY(
				SELECT rtrim(split_part(ledger, $5, 2), '}') FROM {schema}.checkpoints WHERE part >= 0)))
		INSERT INTO {schema}.checkpoints SELECT * FROM given
		WHERE part < $4 OR NOT EXISTS (SELECT FROM {schema}.checkpoints c WHERE c.part = given.part)`),
		r.keys, r.hashes, &r.ledgers, -progressKeys, progressKey)
}

// join gives the checkpoints among the table's rows, each with its parts.
func join(rows []sink.Checkpoint, schema pg.Schema) (checkpoints []sink.Checkpoint, _ error) {
	ledgers := map[int][]byte{}
	for _, row := range rows {
		ledgers[row.Partition] = row.Ledger
	}
	for _, row := range rows {
		if row.Partition < 0 {
			continue
		}
		if offset, reference, split := bytes.Cut(row.Ledger, []byte(progressKey)); split {
			key, err := strconv.Atoi(string(bytes.TrimSuffix(reference, []byte("}"))))
			parts := checkpoint.Parts{
				Offset: bytes.TrimPrefix(offset, []byte("{")), Base: ledgers[baseKey(row.Partition)],
				Progress: ledgers[key],
			}
			if err != nil || parts.Base == nil || parts.Progress == nil {
				return nil, fmt.Errorf("rows of the checkpoint of partition %d have been deleted: run %s, "+
					"and the pipeline fills the target again",
					row.Partition, schema.SQL("TRUNCATE {schema}.checkpoints"))
			}
			row.Ledger = parts.Join()
		}
		checkpoints = append(checkpoints, row)
	}
	return checkpoints, nil
}
