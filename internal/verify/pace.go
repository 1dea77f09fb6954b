package verify

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"github.com/shardstream/shardstream/internal/retry"
)

// pace holds one reader to the comparison's rate.
type pace struct {
	limiter *rate.Limiter
	owed    int
}

// newPace shares the rate between the readers that give the same name, as those of several tables on one shard do.
func (c *Comparison) newPace(name string) *pace {
	if c.RowsPerSecond <= 0 {
		return &pace{}
	}
	limiter, _ := c.limiters.LoadOrStore(name, rate.NewLimiter(rate.Limit(c.RowsPerSecond), max(1, c.RowsPerSecond/10)))
	return &pace{limiter: limiter.(*rate.Limiter)}
}

// count sleeps if the reader is ahead. It asks the limiter only once for some rows, since that takes a lock.
func (p *pace) count(ctx context.Context, rows int) error {
	if p.limiter == nil {
		return nil
	}
	const mostRows = 100
	step := min(p.limiter.Burst(), mostRows)
	var delay time.Duration
	for p.owed += rows; p.owed >= step; p.owed -= step {
		delay = p.limiter.ReserveN(time.Now(), step).Delay()
	}
	// The limiter remembers what is owed, and many short sleeps cost more than the reading does.
	if delay < 50*time.Millisecond {
		return nil
	}
	return retry.Sleep(ctx, delay)
}
