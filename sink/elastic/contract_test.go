package elastic

import (
	"testing"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/sinktest"
)

func TestKeepsTheContractOfTargets(t *testing.T) {
	t.Parallel()
	sinktest.Run(t, subject)
}

func TestHoldsTablesOfEveryShape(t *testing.T) {
	t.Parallel()
	sinktest.RunShapes(t, subject)
}

var subject = sinktest.Subject{
	Open: func(t *testing.T, name string) managed.Target {
		cfg := sinktest.Config(name)
		cfg.Search = &config.Search{URL: serverURL(t), Tables: map[string]config.SearchTable{"orders": {}}}
		return openTarget(t, cfg)
	},
	Losses: map[string]sinktest.Loss{
		"all documents are deleted by a query": harm(func(t *testing.T, name, _ string) {
			must(t, "POST", "/"+name+"-orders/_refresh", "")
			must(t, "POST", "/"+name+"-orders/_delete_by_query", `{"query":`+everything+`}`)
		}),
		"the index is deleted": harm(func(t *testing.T, _, index string) { must(t, "DELETE", index, "") }),
		"the index is deleted, and a write creates another": harm(func(t *testing.T, _, index string) {
			must(t, "DELETE", index, "")
			must(t, "PUT", index+"/_doc/1", "{}")
		}),
		"the translog is made asynchronous": harm(func(t *testing.T, _, index string) {
			must(t, "PUT", index+"/_settings", `{"translog":{"durability":"async"}}`)
		}),
	},
	Unmark: func(t *testing.T, name string, view sink.View) {
		must(t, "DELETE", "/"+names(name).index(view)+"/_alias/*.MARK-*", "")
	},
	Read: func(t *testing.T, name string) (rows []sinktest.Row) {
		for _, h := range hitsOf(t, must(t, "GET", "/"+name+"-orders/_search?size=10000", "")) {
			own := decode[object](t, h.Source)["_shardstream"].(object)
			rows = append(rows, sinktest.ParseRow(t, h.Source, own["shard"].(string)))
		}
		return rows
	},
}

// harm is a loss that needs no copy. It is given the pipeline's name and the path of the view's index.
func harm(do func(t *testing.T, name, index string)) sinktest.Loss {
	return func(t *testing.T, name string, view sink.View, write func()) {
		write()
		do(t, name, "/"+names(name).index(view))
	}
}
