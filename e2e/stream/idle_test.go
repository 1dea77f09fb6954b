package stream_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestWhatAnIdleStoreWritesDoesNotGrowWithItsIndexes(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{Servers: rig.Shards(2)})
	for i := range 60 {
		p.Set(fmt.Sprint("gsi.indexes.more", i), `{table: users, columns: [email]}`)
	}
	p.shard.Exec(insert("users", 1, 3))
	api := p.Up()
	store, checkpoints := p.Stores["g1"], "shardstream__gsi_"+p.Name+".checkpoints"
	store.Exec(`
		CREATE TABLE public.written (turn bigserial, xid xid8 DEFAULT pg_current_xact_id(), bytes int);
		CREATE FUNCTION public.note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			INSERT INTO public.written (bytes) VALUES (length(NEW.ledger));
			RETURN NULL;
		END $$;
		CREATE TRIGGER note AFTER INSERT OR UPDATE ON ` + checkpoints + ` FOR EACH ROW EXECUTE FUNCTION public.note()`)

	// The list of views alone has 1,200 bytes, in each of four partitions.
	rig.Until(t, "three writes in a row have been small", func() bool {
		return rig.Value[bool](store, `SELECT count(*) = 3 AND max(bytes) < 1000 FROM (
			SELECT sum(bytes) AS bytes FROM public.written GROUP BY xid ORDER BY max(turn) DESC LIMIT 3) last`)
	})
	require.LessOrEqual(t, rig.Value[int](store, `SELECT count(*) FROM `+checkpoints), 4*4, "old rows are removed")

	// Such checkpoints carry freshness, and a consumer goes on from them.
	before := api.Lookup("more7", "u1")
	require.Len(t, before.Matches, 1, before.Body)
	rig.Until(t, "the answer is fresher", func() bool { return api.Lookup("more7", "u1").AsOf.After(before.AsOf) })
	backfilled := p.watchBackfills()
	api.Stop()
	p.shard.Exec(insert("users", 4, 4))
	api = p.Start()
	p.Wait()
	require.Len(t, api.Lookup("more7", "u4").Matches, 1)
	require.Empty(t, backfilled())
}
