package compare

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"github.com/shardstream/shardstream/internal/retry"
)

// throttle holds one reader to the comparison's rate.
type throttle struct {
	limiter    *rate.Limiter
	unreserved int
}

// newThrottle shares the rate between readers that give the same name, as those of several tables on one shard do.
func (c *Comparison) newThrottle(name string) *throttle {
	if c.RowsPerSecond <= 0 {
		return &throttle{}
	}
	limiter, _ := c.limiters.LoadOrStore(name, rate.NewLimiter(rate.Limit(c.RowsPerSecond), max(1, c.RowsPerSecond/10)))
	return &throttle{limiter: limiter.(*rate.Limiter)}
}

// count records rows as read, and sleeps if the reader is ahead. It reserves them in steps, since the limiter takes a
// lock.
func (p *throttle) count(ctx context.Context, rows int) error {
	if p.limiter == nil {
		return nil
	}
	const mostRows = 100
	step := min(p.limiter.Burst(), mostRows)
	var delay time.Duration
	for p.unreserved += rows; p.unreserved >= step; p.unreserved -= step {
		delay = p.limiter.ReserveN(time.Now(), step).Delay()
	}
	// A short delay is skipped, since many short sleeps cost more than the reading. The limiter carries it forward.
	if delay < 50*time.Millisecond {
		return nil
	}
	return retry.Sleep(ctx, delay)
}
