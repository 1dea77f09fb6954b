// Package telemetry holds the process's metrics. No name or label ever carries a row value or a password.
package telemetry

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Registry holds every metric of the process.
var Registry = prometheus.NewRegistry()

var factory = promauto.With(Registry)

func init() {
	Registry.MustRegister(collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
}

// Counter registers shardstream_<name>.
func Counter(name, help string, labels ...string) *prometheus.CounterVec {
	return factory.NewCounterVec(prometheus.CounterOpts{Namespace: "shardstream", Name: name, Help: help}, labels)
}

// Gauge registers shardstream_<name>.
func Gauge(name, help string, labels ...string) *prometheus.GaugeVec {
	return factory.NewGaugeVec(prometheus.GaugeOpts{Namespace: "shardstream", Name: name, Help: help}, labels)
}

// Seconds registers shardstream_<name>, a histogram from a quarter of a millisecond to a minute.
func Seconds(name, help string, labels ...string) *prometheus.HistogramVec {
	return factory.NewHistogramVec(prometheus.HistogramOpts{
		Namespace: "shardstream", Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.00025, 4, 10),
	}, labels)
}
