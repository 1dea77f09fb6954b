package telemetry

import "github.com/prometheus/client_golang/prometheus"

// Reading is a gauge that is read at each scrape, so that it is absent, not stale, when its server is.
type Reading struct{ desc *prometheus.Desc }

// NewReading describes shardstream_<name>.
func NewReading(name, help string, labels ...string) Reading {
	return Reading{prometheus.NewDesc("shardstream_"+name, help, labels, nil)}
}

// Report gives one series of a Reading to the scrape.
type Report func(reading Reading, value float64, labels ...string)

// With gathers the process's metrics and those that read reports.
func With(read func(Report)) prometheus.Gatherer {
	readings := prometheus.NewRegistry()
	readings.MustRegister(reader(read))
	return prometheus.Gatherers{Registry, readings}
}

type reader func(Report)

// Describe lists nothing, because registering must not ask any server.
func (reader) Describe(chan<- *prometheus.Desc) {}

func (read reader) Collect(metrics chan<- prometheus.Metric) {
	read(func(reading Reading, value float64, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(reading.desc, prometheus.GaugeValue, value, labels...)
	})
}
