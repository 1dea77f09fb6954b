package elastic

import (
	"testing"

	"github.com/shardstream/shardstream/internal/config"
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
	Read: func(t *testing.T, name string) (rows []sinktest.Row) {
		for _, h := range hitsOf(t, must(t, "GET", "/"+name+"-orders/_search?size=10000", "")) {
			own := decode[object](t, h.Source)["_shardstream"].(object)
			rows = append(rows, sinktest.ParseRow(t, h.Source, own["shard"].(string)))
		}
		return rows
	},
}
