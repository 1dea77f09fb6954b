package parallel

import (
	"cmp"
	"context"
	"time"
)

// Any returns the first answer about any of the items. It asks about the next one when the last has failed, or has
// taken longer than delay. If all fail, it returns the first error.
func Any[T, R any](
	ctx context.Context, items []T, delay time.Duration, ask func(context.Context, T) (R, error),
) (none R, failure error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type answer struct {
		value R
		err   error
	}
	answers := make(chan answer, len(items))
	for asked, failed := 0, 0; failed < len(items); {
		var slow <-chan time.Time
		if asked < len(items) {
			go func(item T) {
				value, err := ask(ctx, item)
				answers <- answer{value, err}
			}(items[asked])
			asked, slow = asked+1, time.After(delay)
		}
		select {
		case a := <-answers:
			if a.err == nil {
				return a.value, nil
			}
			failed, failure = failed+1, cmp.Or(failure, a.err)
		case <-slow:
		}
	}
	return none, failure
}
