package capture

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/internal/balance"
	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/conflict"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/credit"
	"github.com/shardstream/shardstream/internal/fence"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/internal/telemetry"
)

var (
	changesRead = telemetry.Counter("capture_changes_total", "Row changes read from a shard's WAL.", "shard")
	bytesStored = telemetry.Counter("capture_bytes_total", "Bytes of records stored in Kafka, before compression.",
		"shard")
	rowsCopied    = telemetry.Counter("backfill_rows_total", "Rows published by backfills.", "shard")
	captureErrors = telemetry.Counter("capture_errors_total", "Errors that ended a read of a shard's slot.", "shard")
	erasStarted   = telemetry.Counter("capture_eras_total", "Eras that this process has started.", "shard")
	handovers     = telemetry.Counter("capture_handovers_total", "Times that this process gave a shard away.", "shard")
	reading       = telemetry.Gauge("capture_reading", "1 while this process holds a shard's slot.", "shard")
)

// badRowPause is the wait after a badRow. Each new session would fetch the same oversized row and fail on it again.
const badRowPause = 30 * time.Second

// Reader captures one shard. If several processes run a Reader for the same shard, one reads and the others stand by.
type Reader struct {
	Config *config.Config
	Kafka  *broker.Client
	Shard  *source.Shard
	// Fleet is the shards that this one's rows are compared with.
	Fleet *conflict.Fleet
	// Fences brings the shard's fence up to date before anything is read from its tables.
	Fences *fence.Keeper
	// Seat says when it is this process's turn to read the shard.
	Seat *balance.Seat
	// Credit paces the backfills.
	Credit    *credit.Pool
	Admission *Admission
	Log       zerolog.Logger
}

// Run captures until the context ends. After any error it reconnects.
func (r *Reader) Run(ctx context.Context) {
	pulse := telemetry.NewPulse("capture " + r.Shard.Name)
	defer pulse.Stop()
	var limiting sync.WaitGroup
	defer limiting.Wait()
	limiting.Go(func() { r.limitWAL(ctx) })
	silences, shortSessions := 0, 0
	protector := &protector{Reader: r}
	retry.Supervise(ctx, func() error {
		if err := r.awaitTurn(ctx, pulse); err != nil {
			return err
		}
		s, err := r.open(ctx, pulse)
		if err == nil {
			s.wal.socket.silences, s.shortSessions = silences, shortSessions
			started := time.Now()
			err = s.run(ctx)
			shortSessions++
			if time.Since(started) > noteInterval || isOrderly(err) {
				shortSessions = 0
			}
			silences++
			if !errors.Is(err, os.ErrDeadlineExceeded) {
				silences = 0
			}
		}
		if !isOrderly(err) {
			r.Seat.SessionFailed()
			return err
		}
		if errors.Is(err, errHandedOver) {
			handovers.WithLabelValues(r.Shard.Name).Inc()
			r.Log.Info().Msg("handed over to another process")
			r.Shard.Reconnect() // a standby needs none of the session's connections
		}
		r.Seat.Set(control.Standby)
		return nil
	}, func(err error) {
		captureErrors.WithLabelValues(r.Shard.Name).Inc()
		r.Log.Error().Err(err).Msg("capture stopped; reconnecting")
		// With several hosts in the URL, the pool's connections may lead to another server than the next walsender's.
		r.Shard.Reconnect()
		if r.Seat.Advice().ReadElsewhere {
			return // the error is this process's, and the shard's capture goes on
		}
		reporting, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_ = r.Shard.ReportError(reporting, err.Error()) // status sees for itself if the shard is down
		protector.protect(ctx)
		if _, bad := errors.AsType[badRow](err); bad {
			_ = retry.Sleep(ctx, badRowPause) // Supervise notices the context's end
		}
	})
}

// isOrderly tells whether a session has ended for a reason that is no failure.
func isOrderly(err error) bool {
	return errors.Is(err, errPaused) || errors.Is(err, errHandedOver) || errors.Is(err, errLockTaken)
}

// shardBudget divides a process's budget of bytes among its shards, and keeps the result within bounds.
func (r *Reader) shardBudget(budget, least, most int) int {
	return min(most, max(least, budget/len(r.Config.Shards)))
}
