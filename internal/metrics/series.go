package metrics

import (
	"maps"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

// series writes metrics that share a prefix and labels. A name that ends in _total is a counter.
type series struct {
	out    chan<- prometheus.Metric
	prefix string
	labels prometheus.Labels
}

func (s series) with(name, value string) series {
	labels := prometheus.Labels{name: value}
	maps.Copy(labels, s.labels)
	s.labels = labels
	return s
}

func (s series) put(name, help string, value float64) {
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	// Only text that is not UTF-8 can make this fail, and JSON and protobuf let none through.
	if metric, err := prometheus.NewConstMetric(prometheus.NewDesc(s.prefix+name, help, nil, s.labels), kind, value); err == nil {
		s.out <- metric
	}
}

func (s series) count(name, help string, value uint64) { s.put(name, help, float64(value)) }

func (s series) nanos(name, help string, nanoseconds uint64) {
	s.put(name, help, float64(nanoseconds)/1e9)
}
