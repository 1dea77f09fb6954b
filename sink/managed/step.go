package managed

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
)

// Step is one change to a server.
type Step struct {
	// Text is the statement or request, as an operator could run it.
	Text string
	Run  func(context.Context) error
}

// Run runs steps in order, up to the first that fails.
func Run(ctx context.Context, steps []Step) error {
	for _, step := range steps {
		if err := step.Run(ctx); err != nil {
			return err
		}
	}
	return nil
}

// lockRetryLimit is how long a step goes on trying for a lock. Each attempt waits only briefly.
const lockRetryLimit = 30 * time.Second

// SQLStep runs statements on a Postgres server, in one transaction.
func SQLStep(db pg.Querier, sql string) Step {
	return Step{Text: strings.TrimSuffix(sql, ";") + ";", Run: func(ctx context.Context) error {
		err := retry.For(ctx, lockRetryLimit, func() error {
			_, err := db.Exec(ctx, sql)
			if err != nil && !pg.Is(err, pg.LockNotAvailable, pg.ObjectInUse) {
				return retry.Stop(err)
			}
			return err
		})
		if pg.Is(err, pg.LockNotAvailable) {
			return fmt.Errorf("%w: a long transaction holds the table; try again when it has ended", err)
		}
		return err
	}}
}
