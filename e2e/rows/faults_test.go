package rows_test

import (
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

type outage struct {
	target      string
	stop, start func()
	otherHas    func(email string) int
}

// withTargetsThatCanStop uses servers of the test's own at full scale, and otherwise proxies to the shared ones.
func (p *pipeline) withTargetsThatCanStop(tables string) []outage {
	t := p.t
	if rig.Scale(true, false) {
		p.WithSearch(nil, tables)
		p.WithAnalytics(nil, tables)
		search, analytics := stacktest.NewProxy(t, p.Search.Addr()), stacktest.NewProxy(t, p.ClickHouse.Addr())
		p.Set("search.url", "%q", search.URL(p.Search.URL()))
		p.Set("analytics.url", "%q", analytics.URL(p.ClickHouse.URL()))
		return []outage{
			{"search", search.Refuse, search.Restore, p.analyticsHas},
			{"analytics", analytics.Refuse, analytics.Restore, p.searchHas},
		}
	}
	p.WithSearch(stacktest.NewSearch(t), tables)
	p.WithAnalytics(stacktest.NewClickHouse(t), tables)
	of := func(target string, server *stack.Server, otherHas func(string) int) outage {
		return outage{
			target: target, otherHas: otherHas,
			stop:  func() { require.NoError(t, server.Kill()) },
			start: func() { require.NoError(t, server.Start(t.Context())) },
		}
	}
	return []outage{of("search", p.Search.Server, p.analyticsHas), of("analytics", p.ClickHouse.Server, p.searchHas)}
}
