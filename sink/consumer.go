package sink

import (
	"context"
	"errors"

	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/internal/telemetry"
)

var (
	changesApplied    = telemetry.Counter("target_changes_total", "Changes given to a target.", "target")
	duplicatesDropped = telemetry.Counter("target_repeats_total", "Repeated records dropped before a target.", "target")
	targetErrors      = telemetry.Counter("target_errors_total",
		"Errors that made a target start again from its checkpoints.", "target")
	applySeconds = telemetry.Seconds("target_apply_seconds", "Time that a target takes for a batch.", "target")
)

// Consumer is the loop that keeps one Target equal to the log. The pipeline's own commands construct it.
// Any other program gets one through Subscribe.
type Consumer struct {
	Config *config.Config
	Kafka  *broker.Client
	Target Target
	// Shards are asked for the backfills that the target's views need. Without them, none is asked for.
	Shards source.Shards
	// Reshaped, if set, is called when the views may need maintenance: after a batch that tells of a created, dropped
	// or altered table, and when a session has ended. It must not block.
	Reshaped func()
	// Takes is for a target that does not know its tables beforehand. Each table that it accepts gets a view when its
	// first record is read. The consumer must read all partitions.
	Takes func(table string) bool
	// Until, if set, makes ReadAll return nil once the target has reached the end of each span, one for each partition.
	Until []broker.Span
	// Tracker, if set, is told of each checkpoint that the target has stored. The consumer must read all partitions.
	Tracker *checkpoint.Tracker
	// Activity, if set, is told of each batch and each failure.
	Activity *telemetry.Activity
	Log      zerolog.Logger
}

// Run consumes until the context ends, and retries after any error. Processes that run the same target share
// the partitions, through a consumer group.
func (c *Consumer) Run(ctx context.Context) {
	consume := func(ctx context.Context, assignment broker.Assignment) {
		c.Log.Info().Ints("partitions", assignment.Partitions).Msg("consuming")
		pulse := telemetry.NewPulse(c.Target.Name())
		defer pulse.Stop()
		retry.Supervise(ctx, func() error { return c.runSession(ctx, assignment, pulse.Beat) }, c.failed)
	}
	group := c.Config.Name + "." + c.Target.Name()
	retry.Supervise(ctx, func() error { return c.Kafka.Share(ctx, group, consume) }, c.failed)
}

// ReadAll consumes every partition, outside any consumer group, until the first error.
func (c *Consumer) ReadAll(ctx context.Context) error {
	partitions, err := c.Kafka.Partitions(ctx, c.Kafka.Changes)
	if err != nil {
		return err
	}
	var all broker.Assignment
	for p := range partitions {
		all.Partitions = append(all.Partitions, p)
	}
	for {
		switch err := c.runSession(ctx, all, func() {}); {
		case errors.Is(err, errCaughtUp):
			return nil
		case !errors.Is(err, errViewsChanged):
			return err
		}
	}
}

func (c *Consumer) failed(err error) {
	if c.Reshaped != nil {
		c.Reshaped()
	}
	if errors.Is(err, errViewsChanged) {
		c.Log.Info().Msg("following the target's new views")
		return
	}
	targetErrors.WithLabelValues(c.Target.Name()).Inc()
	c.Activity.Failed(err)
	c.Log.Error().Err(err).Msg("target stopped; retrying from its checkpoints")
}
