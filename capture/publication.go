package capture

import (
	"context"
	"time"

	"github.com/shardstream/shardstream/internal/source"
)

// publishWait is how long a refresh waits for new tables to be published. That usually takes a moment, and spares
// targets a gap that says the table is not captured yet.
const publishWait = 300 * time.Millisecond

const fenceWait = 3 * time.Second

// mend upgrades the pipeline's schema, and repairs it and the publication. It runs before the era is established, since
// it drops the slot if changes may have been lost. See source.Integrity.
func (s *session) mend(ctx context.Context) error {
	if err := s.Shard.Migrate(ctx); err != nil {
		return err
	}
	mended, err := s.Shard.Mend(ctx)
	for _, failure := range mended {
		s.Log.Warn().Str("precondition", failure.Precondition.Name).Str("cause", failure.Cause).Msg("mended")
	}
	return err
}

// raiseFence closes a restored shard to the keys that have left it, before their writes could be streamed. The stream
// does not wait long for that. Backfills do, and report what is in the way.
func (s *session) raiseFence(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, fenceWait)
	defer cancel()
	_ = s.Fences.Keep(ctx, s.Shard)
}

// survey reads the shapes, and hands the repairer what they call for: to add a new table that a pattern matches, set a
// new partition's replica identity, or put back or take out a table. A failure of the shard as a whole ends the
// session, and the next one mends it.
func (c *catalogue) survey(ctx context.Context) (*source.Survey, error) {
	s := c.session
	if err := s.Shard.RequireIntact(ctx); err != nil {
		return nil, err
	}
	survey, err := s.Shard.Survey(ctx, s.Config)
	if err != nil {
		return nil, err
	}
	if err := s.Shard.RecordSkipped(ctx, survey); err != nil {
		return nil, err
	}
	repairs, err := s.Shard.PublicationRepairs(ctx, survey)
	if err != nil {
		return nil, err
	}
	publishing := c.repairs.replace(repairs)
	if len(publishing) == 0 {
		return survey, nil
	}
	waiting, cancel := context.WithTimeout(ctx, publishWait)
	defer cancel()
	for _, tried := range publishing {
		select {
		case <-tried:
		case <-waiting.Done():
		}
	}
	return s.Shard.Survey(ctx, s.Config)
}

// load is the first refresh. The session's goroutines have not started, so it runs the repairer meanwhile.
func (c *catalogue) load(ctx context.Context) error {
	loaded := make(chan error, 1)
	repairing, stop := context.WithCancel(ctx)
	go func() {
		defer stop()
		loaded <- c.refresh(ctx)
	}()
	_ = c.repairs.run(repairing) // it ends only with its context
	return <-loaded
}

// protector makes the urgent repairs while no session can start, as when Kafka is down. The application's updates must
// not have to wait for that.
type protector struct {
	*Reader
	// digest is the catalogue's when it last needed no urgent repair, and shapes are from that survey.
	digest string
	shapes map[string]*source.Shape
}

// protect costs one query if the catalogue is unchanged. It ignores errors, which the next session meets too.
func (p *protector) protect(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	digest, _, err := p.Shard.Digest(ctx, p.shapes, false)
	if err != nil || digest == p.digest {
		return
	}
	survey, err := p.Shard.Survey(ctx, p.Config)
	if err != nil {
		return
	}
	repairs, err := p.Shard.PublicationRepairs(ctx, survey)
	if err != nil {
		return
	}
	p.digest, p.shapes = digest, survey.Shapes
	for _, repair := range repairs {
		if repair.Urgent && !newRepairer(p.Reader).attempt(ctx, repair) {
			p.digest = ""
		}
	}
}
