package stream_test

import (
	"context"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/e2e/rig"
)

// count keeps raising every user's counter, while a trigger in the store logs each value that it takes.
// finish requires that the index ends right, and that no value ever followed a higher one.
func (p *pipeline) count() (finish func()) {
	store := p.Stores["g1"]
	store.Exec(`
		CREATE TABLE public.seen (turn bigserial, email text, n bigint);
		CREATE FUNCTION public.see() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			INSERT INTO public.seen (email, n)
			VALUES (NEW.key, (('{' || NEW.entry || '}')::jsonb #>> '{include,n}')::bigint);
			RETURN NULL;
		END $$;
		CREATE TRIGGER see AFTER INSERT OR UPDATE ON ` + p.EntriesTable("g1", "users") +
		` FOR EACH ROW EXECUTE FUNCTION public.see()`)
	ctx, stop := context.WithCancel(p.T.Context())
	p.T.Cleanup(stop)
	var writer errgroup.Group
	writer.Go(func() error {
		for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			for _, shard := range p.Shards {
				if _, err := shard.Pool.Exec(context.WithoutCancel(ctx), `UPDATE users SET n = n + 1`); err != nil {
					return err
				}
			}
		}
		return nil
	})
	return func() {
		p.T.Helper()
		p.Wait()
		stop()
		require.NoError(p.T, writer.Wait())
		p.RequireRight()
		require.Positive(p.T, rig.Value[int](store, `SELECT max(n) FROM public.seen`))
		require.Empty(p.T, rig.Column[string](store, `
			SELECT format('%s went from %s to %s', email, before, n)
			FROM (SELECT *, lag(n) OVER (PARTITION BY email ORDER BY turn) AS before FROM public.seen) steps
			WHERE n < before`))
	}
}
