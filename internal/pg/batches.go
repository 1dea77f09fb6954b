package pg

import "slices"

const checkViolation = "23514"

// InBatches calls ask with up to size values at a time. It passes over each value that Postgres refuses for its type
// or domain, since no row can have it. It finds those by halving, so ask may be given the others of their batch again.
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
