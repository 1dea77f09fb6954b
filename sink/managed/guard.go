package managed

import (
	"context"
	"time"

	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/internal/retry"
)

const (
	guardInterval = 500 * time.Millisecond
	guardTimeout  = time.Minute
)

// Guarded is a Target whose views have settings that somebody else could change.
type Guarded interface {
	// Inspect gives what is wrong with the settings, and the steps that put back those which can be.
	Inspect(ctx context.Context) (precondition.Failures, []Step, error)
	// Drifted tells whether the last call of Views saw a setting that can be put back. It asks no server.
	Drifted() bool
}

// Inspect is Guarded.Inspect for any target.
func Inspect(ctx context.Context, target Target) (precondition.Failures, []Step, error) {
	if guarded, ok := target.(Guarded); ok {
		return guarded.Inspect(ctx)
	}
	return nil, nil, nil
}

// Drifted is Guarded.Drifted for any target.
func Drifted(target Target) bool {
	guarded, ok := target.(Guarded)
	return ok && guarded.Drifted()
}

// Guard puts back a target's settings until the context ends. It relies on the consumer to keep calling Views.
func Guard(ctx context.Context, target Target, log zerolog.Logger) {
	if _, ok := target.(Guarded); !ok {
		return
	}
	retry.Supervise(ctx, func() error {
		for retry.Sleep(ctx, guardInterval) == nil {
			if !Drifted(target) {
				continue
			}
			if err := putBack(ctx, target, log); err != nil {
				return err
			}
		}
		return ctx.Err()
	}, func(err error) { log.Error().Err(err).Msg("cannot put back a setting; retrying") })
}

func putBack(ctx context.Context, target Target, log zerolog.Logger) error {
	ctx, cancel := context.WithTimeout(ctx, guardTimeout)
	defer cancel()
	found, steps, err := Inspect(ctx, target)
	if err != nil || len(steps) == 0 {
		return err
	}
	for _, failure := range found {
		log.Warn().Str("cause", failure.Cause).Msg("putting back what was changed by hand")
	}
	return Run(ctx, steps)
}
