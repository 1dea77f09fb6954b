package pg

import "slices"

const checkViolation = "23514"

// InBatches calls ask with up to size values at a time. It skips each value that Postgres rejects for the column's type
// or domain, since no row can have that value. It finds them by splitting a failed batch in half, so ask can be given
// the same value more than once.
func InBatches(values []string, size int, ask func([]string) error) error {
	for batches := slices.Collect(slices.Chunk(values, size)); len(batches) > 0; batches = batches[1:] {
		batch := batches[0]
		err := ask(batch)
		switch unfit := IsDataException(err) || Is(err, checkViolation); {
		case unfit && len(batch) > 1:
			batches = append(batches, batch[:len(batch)/2], batch[len(batch)/2:])
		case !unfit && err != nil:
			return err
		}
	}
	return nil
}
