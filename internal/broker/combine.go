package broker

import (
	"context"
	"sync"
	"time"
)

// combineWindow is how long a request waits for others to join it.
const combineWindow = time.Millisecond

// combiner has the request that can still be joined, for each topic.
type combiner struct {
	mu   sync.Mutex
	open map[string]*combined
}

// combined is one request on behalf of several callers. err is set once done is closed.
type combined struct {
	batches map[int]*Batch
	done    chan struct{}
	err     error
}

// ProduceCombined is Produce for small batches that many callers send at the same instant, such as the heartbeats of a
// process's shards. Their records share one request, and one batch in each partition. So the work of the broker and
// of the consumers' fetches does not grow with the number of callers.
//
// If it fails, it leaves all batches in the map, although some may have been stored.
func (c *Client) ProduceCombined(ctx context.Context, topic string, pending map[int]*Batch) error {
	request := c.join(topic, pending)
	select {
	case <-request.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	if request.err == nil {
		releaseAll(pending)
	}
	return request.err
}

func releaseAll(batches map[int]*Batch) {
	for _, batch := range batches {
		batch.Release()
	}
	clear(batches)
}

// join copies the batches into the topic's open request, or into a new one.
func (c *Client) join(topic string, batches map[int]*Batch) *combined {
	c.combiner.mu.Lock()
	defer c.combiner.mu.Unlock()
	request := c.combiner.open[topic]
	if request == nil || !request.hasRoom(batches) {
		request = &combined{batches: map[int]*Batch{}, done: make(chan struct{})}
		c.combiner.open[topic] = request
		time.AfterFunc(combineWindow, func() { c.send(topic, request) })
	}
	for partition, batch := range batches {
		if request.batches[partition] == nil {
			request.batches[partition] = NewBatch()
		}
		request.batches[partition].appendBatch(batch)
	}
	return request
}

// hasRoom leaves a wide margin, since a record grows a little with its place in the batch.
func (r *combined) hasRoom(batches map[int]*Batch) bool {
	for partition, batch := range batches {
		if held := r.batches[partition]; held != nil && held.Size()+batch.Size() > MaxBatchBytes/2 {
			return false
		}
	}
	return true
}

// send uses no caller's context, since the others wait for the answer too. Produce has a timeout of its own.
func (c *Client) send(topic string, request *combined) {
	c.combiner.mu.Lock()
	if c.combiner.open[topic] == request {
		delete(c.combiner.open, topic)
	}
	c.combiner.mu.Unlock()
	request.err = c.Produce(context.Background(), topic, request.batches)
	close(request.done)
}
