package sink

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
)

// lockPatience is how long a step keeps trying for a lock that each attempt waits for only briefly.
const lockPatience = 30 * time.Second

// SQLStep runs statements on a Postgres server, in one transaction.
func SQLStep(db pg.Querier, sql string) Step {
	return Step{Text: strings.TrimSuffix(sql, ";") + ";", Run: func(ctx context.Context) error {
		err := retry.For(ctx, lockPatience, func() error {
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
