package elastic

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/sink"
)

// chooseWitnesses comes after a batch's writes. It fills up the lists that are half empty, from the batch's partitions.
func (t *Target) chooseWitnesses(ctx context.Context, batch *sink.Batch) {
	chosen := 0
	for _, v := range t.witnesses.views {
		if len(v.listed) > witnessesPerView/2 || v.view.Frozen || chosen == choicesPerBatch {
			continue
		}
		partitions := lists.Map(batch.Checkpoints, func(c sink.Checkpoint) int { return c.Partition })
		partitions = slices.DeleteFunc(partitions, func(p int) bool { return v.searched[p] })
		if len(partitions) == 0 || !v.choices.Allow() && (len(v.listed) > 0 || !batch.Awaited) {
			continue
		}
		chosen++
		// A view that is lost, or whose index cannot be searched, must not stop the others. It is tried again later.
		if t.choose(ctx, v, partitions) != nil {
			continue
		}
		for _, p := range partitions {
			v.searched[p] = true
		}
	}
}

func (t *Target) choose(ctx context.Context, v *witnessed, partitions []int) error {
	index := t.names.writer(v.view)
	// These requests are not repeated, so that an index which is down holds up no batch.
	refresh := request{method: http.MethodPost, path: "/" + index + "/_refresh"}
	var refreshed struct {
		Shards shardReport `json:"_shards"`
	}
	if err := cmp.Or(t.client.send(ctx, refresh, &refreshed), refreshed.Shards.err(true)); err != nil {
		return err
	}
	var answer struct{ Hits struct{ Hits []hit } }
	err := t.client.send(ctx, request{method: http.MethodPost, path: t.searchPath(index), body: object{
		"size": witnessesPerView, "terminate_after": choiceSample, "_source": false,
		"docvalue_fields": []string{metadataField + ".partition"},
		"query": object{"function_score": object{
			"query": object{"terms": object{metadataField + ".partition": partitions}}, "random_score": object{},
		}},
	}}, &answer)
	if err != nil || len(answer.Hits.Hits) == 0 {
		return err
	}
	return t.editCached(ctx, v, func(listed []witness) []witness {
		for _, h := range answer.Hits.Hits {
			if h.Routing == "" && len(h.Fields.Partition) > 0 && len(listed) < witnessesPerView {
				listed = lists.AppendNew(listed, witness{h.ID, h.Fields.Partition[0]})
			}
		}
		return listed
	})
}
