package managed

import (
	"context"
	"math/rand/v2"

	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/internal/retry"
)

// Maintain runs a target's maintenance until the context ends.
// The pauses vary, so that processes which started together do not keep doing the same work at the same time.
func Maintain(ctx context.Context, target Target, log zerolog.Logger) {
	for {
		again, err := target.Maintain(ctx)
		if err != nil && ctx.Err() == nil {
			log.Error().Err(err).Msg("maintenance failed; retrying")
		}
		if again == 0 || retry.Sleep(ctx, again/2+rand.N(again/2+1)) != nil {
			return
		}
	}
}
