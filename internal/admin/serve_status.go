package admin

import (
	"context"

	"github.com/shardstream/shardstream/gsi/api"
	"github.com/shardstream/shardstream/internal/statuspage"
	"github.com/shardstream/shardstream/internal/telemetry"
)

// pageStatus adds what the page needs to know of the configuration, and the problems as one list.
type pageStatus struct {
	*Status
	Problems     []string `json:"problems"`
	MaxStaleness float64  `json:"max_staleness_seconds"`
	// Indexes has the columns of each.
	Indexes map[string][]string `json:"indexes"`
}

// serveStatus gives a server the status page and the metrics of the whole pipeline. Both come from
// asking the servers, so they are right whichever processes run the other roles, and when none does.
func (p *Pipeline) serveStatus(ctx context.Context, server *api.Server) {
	monitor, indexes := p.Monitor(ctx), map[string][]string{}
	for name, index := range p.Config.GSI.Indexes {
		indexes[name] = index.Columns
	}
	server.Metrics = telemetry.With(func(report telemetry.Report) { monitor.Status().report(report) })
	server.Pages = statuspage.Routes(func() any {
		status := monitor.Watch()
		return pageStatus{status, status.Problems(), p.Config.API.MaxStaleness.Seconds(), indexes}
	})
}
