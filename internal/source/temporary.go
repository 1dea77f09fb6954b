package source

import (
	"context"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
)

// TEMPORARY
type (
	Tip    = WALEnd
	Uptake = CaptureStart
	Tenure = UnitOwnership
)

// TEMPORARY
func (s *Shard) Tip(ctx context.Context) (WALEnd, error) { return s.WALEnd(ctx) }

// TEMPORARY
func (s *Shard) Uptake(ctx context.Context, cfg *config.Config, table string, earlier Uptake) (Uptake, error) {
	return s.CaptureStart(ctx, cfg, table, earlier)
}

// TEMPORARY
func (s *Shard) Nudge(ctx context.Context) error { return s.RequestProgress(ctx) }

// TEMPORARY
func (s *Shard) Send(ctx context.Context, db pg.Querier, signal Signal) error {
	return Metadata{s.Schema.On(db)}.Signal(ctx, signal)
}

// TEMPORARY
func (s *Shard) QueueBackfills(ctx context.Context, db pg.Querier, scopes ...schema.Scope) (int64, error) {
	return Metadata{s.Schema.On(db)}.RequestBackfills(ctx, scopes...)
}
