// Package metrics measures the node's VMs, under KubeVirt's names, and the handler itself.
package metrics

import (
	"io"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/common/expfmt"
	"google.golang.org/grpc/codes"

	"github.com/virtnode/virtnode/internal/handler"
)

// maxScrapes bounds the scrapes under way, each of which asks every VM.
const maxScrapes = 4

// Metrics is one handler's registry.
type Metrics struct {
	registry   *prometheus.Registry
	startSteps *prometheus.HistogramVec
	rpcs       *prometheus.HistogramVec
}

// New returns the metrics of a handler that has no node yet.
func New() *Metrics {
	m := &Metrics{
		registry: prometheus.NewRegistry(),
		startSteps: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "virtnode_start_step_duration_seconds", Help: "How long each step of a start took.",
			Buckets: prometheus.ExponentialBuckets(0.002, 2, 17),
		}, []string{"step"}),
		rpcs: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "virtnode_rpc_duration_seconds", Help: "How long calls of the node API took.",
			Buckets: prometheus.ExponentialBuckets(0.0005, 4, 9),
		}, []string{"method", "code"}),
	}
	m.registry.MustRegister(m.startSteps, m.rpcs, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

// Watch adds a node's VMs and ledger.
func (m *Metrics) Watch(node *handler.Node) {
	m.registry.MustRegister(collector(func(out chan<- prometheus.Metric) {
		collectNode(node, out)
		collectVMs(node, out)
	}))
}

// collector is unchecked, because a VMI's own labels become those of its metrics.
type collector func(chan<- prometheus.Metric)

func (collector) Describe(chan<- *prometheus.Desc)       {}
func (c collector) Collect(out chan<- prometheus.Metric) { c(out) }

// ObserveStartStep counts one step of one start.
func (m *Metrics) ObserveStartStep(step string, took time.Duration) {
	m.startSteps.WithLabelValues(step).Observe(took.Seconds())
}

// ObserveRPC counts one call.
func (m *Metrics) ObserveRPC(method string, code codes.Code, took time.Duration) {
	m.rpcs.WithLabelValues(method, code.String()).Observe(took.Seconds())
}

// Handler serves scrapes.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: maxScrapes})
}

// WriteText writes what a scrape returns.
func (m *Metrics) WriteText(w io.Writer) error {
	// As in a scrape, one VM's bad metric must not hide the others.
	families, _ := m.registry.Gather()
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(w, family); err != nil {
			return err
		}
	}
	return nil
}
