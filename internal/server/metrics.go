package server

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/session"
)

// metrics are public: no label may hold a user's or a session's name.
type metrics struct {
	registry *prometheus.Registry
	stages   *prometheus.HistogramVec
	calls    *prometheus.CounterVec
	callTime *prometheus.HistogramVec
}

func newMetrics() *metrics {
	seconds := []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 180, 600}
	m := &metrics{
		registry: prometheus.NewRegistry(),
		stages: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "airlock_stage_duration_seconds", Help: "How long each stage of getting a sandbox ready took.", Buckets: seconds,
		}, []string{"stage", "mode"}),
		calls: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "airlock_calls_total", Help: "Finished API calls, by operation and by ok, cancelled or the error's code.",
		}, []string{"route", "outcome"}),
		callTime: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "airlock_call_duration_seconds", Help: "How long API calls took, streams to their end.", Buckets: seconds,
		}, []string{"route"}),
	}
	m.registry.MustRegister(m.stages, m.calls, m.callTime, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

func (m *metrics) observeStage(timing api.Timing) {
	m.stages.WithLabelValues(string(timing.Stage), timing.Mode).Observe(timing.Millis / 1000)
}

func (m *metrics) observeCall(route, outcome string, took time.Duration) {
	m.calls.WithLabelValues(route, outcome).Inc()
	m.callTime.WithLabelValues(route).Observe(took.Seconds())
}

func (m *metrics) watchSessions(sessions *session.Manager) {
	byState := prometheus.NewDesc("airlock_sessions", "Sessions in each state.", []string{"state"}, nil)
	running := prometheus.NewDesc("airlock_sandboxes_running", "Sandboxes that count towards max_running.", nil, nil)
	queued := prometheus.NewDesc("airlock_sandboxes_queued", "Requests that wait for a place in the pool.", nil, nil)
	m.registry.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		counts := sessions.States()
		for _, state := range states {
			out <- prometheus.MustNewConstMetric(byState, prometheus.GaugeValue, float64(counts[state]), string(state))
		}
		nowRunning, nowQueued := sessions.Load()
		out <- prometheus.MustNewConstMetric(running, prometheus.GaugeValue, float64(nowRunning))
		out <- prometheus.MustNewConstMetric(queued, prometheus.GaugeValue, float64(nowQueued))
	}))
}

var states = []api.State{
	api.StateProvisioning, api.StateSetup, api.StateReady, api.StateRunning, api.StateFrozen,
	api.StateParked, api.StateSetupFailed, api.StateLost, api.StateCleanupFailed, api.StateClosed,
}
