package elastic

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/shardstream/shardstream/sink/managed"
)

const sequenceField = "_seq_no"

// sequenced is a hit of a search that is sorted by sequenceField.
type sequenced struct {
	hit
	Sort [1]int64 `json:"sort"`
}

// Page follows the sequence numbers that each shard of an index gives to its writes. Unlike ids they can be sorted, and
// unlike the pipeline's own fields every document has one. The cursor is the range that is still to be read. Its end is
// fixed at the first page, or a busy index could stay ahead for ever.
func (a *auditor) Page(
	ctx context.Context, after string, limit int, visit func(managed.Item, string),
) (string, error) {
	var from, to int64
	if _, err := fmt.Sscan(after, &from, &to); err != nil {
		newest := object{"size": 1, "sort": object{sequenceField: "desc"}, "_source": false}
		if err := a.target.refresh(ctx, a.target.names.index(a.view)); err != nil {
			return "", err
		}
		if err := a.search(ctx, newest, func(doc *sequenced) { to = doc.Sort[0] }); err != nil {
			return "", err
		}
	}
	read := func(from, to int64, size int) (last int64, full bool, err error) {
		count := 0
		err = a.search(ctx, object{
			"size": size, "sort": object{sequenceField: "asc"},
			"query": object{"range": object{sequenceField: object{"gte": from, "lte": to}}},
		}, func(doc *sequenced) {
			last, count = doc.Sort[0], count+1
			visit(itemOf(&doc.hit), sourceOf(doc.Source))
		})
		return last, count >= size, err
	}
	last, full, err := read(from, to, min(limit, pageSize))
	if err != nil || !full {
		return "", err
	}
	// Each shard may have a document with the last number. An index has at most 1,024 shards.
	if _, _, err := read(last, last, pageSize); err != nil {
		return "", err
	}
	return fmt.Sprint(last+1, to), nil
}

func (a *auditor) search(ctx context.Context, body object, visit func(*sequenced)) error {
	body["track_total_hits"] = false
	var outcome page[json.RawMessage]
	answer := outcome.answer()
	answer["hits"] = answerFields{"hits": visitEach(func(doc *sequenced) error {
		visit(doc)
		return nil
	})}
	path := "/" + a.target.names.index(a.view) + "/_search?allow_partial_search_results=false"
	err := a.target.client.call(ctx, request{method: http.MethodPost, path: path, body: body}, answer)
	return cmp.Or(err, outcome.incomplete())
}

// sourceOf gives the shard that a document names, or "" for one that was written by hand.
func sourceOf(document []byte) string {
	var metadata struct{ Shard string }
	for name, value := range members(document) {
		if string(name) == metadataField && json.Unmarshal(value, &metadata) != nil {
			return ""
		}
	}
	return metadata.Shard
}
