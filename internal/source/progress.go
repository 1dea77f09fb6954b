package source

import (
	"context"
	"time"

	"github.com/shardstream/shardstream/internal/pg"
)

const progressMigration = `
ALTER TABLE {schema}.state
    ADD progressed_at timestamptz NOT NULL DEFAULT now(),
    ADD starting      boolean     NOT NULL DEFAULT false,
    ADD streams       integer     NOT NULL DEFAULT 0;
`

// Progress is what capture has recorded of its own advance, so that a stall shows without asking any process.
type Progress struct {
	// Idle is the time since capture last made progress, or since the first session after that began.
	Idle time.Duration
	// Streams counts the sessions that have streamed since the slot last advanced.
	Streams int
}

// Progress returns the zero Progress for a shard that has yet to be migrated.
func (s *Shard) Progress(ctx context.Context) (Progress, error) {
	progress, err := pg.One[Progress](ctx, s.own, `SELECT now() - progressed_at, streams FROM {schema}.state`)
	return progress, ignoreUnmigrated(err)
}

func ignoreUnmigrated(err error) error {
	if pg.Is(err, pg.UndefinedColumn) {
		return nil
	}
	return err
}

// NoteStarting gives a session time to start. Only the first since the slot last advanced gets that, or a process that
// crashes as it starts would never count as stalled.
func (s *Shard) NoteStarting(ctx context.Context) error {
	return pg.Exec(ctx, s.own, `UPDATE {schema}.state SET starting = true, progressed_at = now() WHERE NOT starting`)
}

// NoteStreaming counts a session that has begun to stream.
func (s *Shard) NoteStreaming(ctx context.Context) error {
	return pg.Exec(ctx, s.own, `UPDATE {schema}.state SET streams = streams + 1`)
}

// NoteProgress records that Kafka has taken more records, provided that the shard's beat is above the one given. It
// returns the beat, or 0 if it recorded nothing. Without heartbeats, targets would turn stale however much is streamed.
//
// advanced says that no session got this far before, which clears the last error. So does the first stream since then,
// because a huge transaction can take long to get further.
func (s *Shard) NoteProgress(ctx context.Context, era uint64, beat int64, advanced bool) (int64, error) {
	beat, err := pg.Value[int64](ctx, s.own, `
		UPDATE {schema}.state SET progressed_at = now(), starting = starting AND NOT $3,
		    streams = CASE WHEN $3 THEN 0 ELSE streams END, error = CASE WHEN $3 OR streams <= 1 THEN '' ELSE error END
		WHERE era = $1 AND beat > $2 RETURNING beat`, era, beat, advanced)
	return beat, pg.IgnoreNoRows(err)
}

// restartProgress is for the end of a pause, whose length is no stall.
func (s *Shard) restartProgress(ctx context.Context) error {
	return ignoreUnmigrated(pg.Exec(ctx, s.own,
		`UPDATE {schema}.state SET progressed_at = now(), starting = false, streams = 0`))
}
