package server

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/quota"
)

func (s *Server) usageRoutes() {
	s.handleJSON(route{id: "report-usage", pattern: "GET /v1/usage", summary: "Report turns, tokens, sandbox time, searches and spend, by day and user"},
		func(c *call, in *api.UsageQuery) (api.UsageReport, error) {
			return s.service.Quota.Report(c.ctx, c.caller, *in)
		})
}

func (m *metrics) watchAlerts(meter *quota.Meter) {
	alerts := prometheus.NewDesc("airlock_alerts_total", "Alerts raised about users' spend and providers' credit.", []string{"kind"}, nil)
	m.registry.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		for kind, count := range meter.Alerts() {
			out <- prometheus.MustNewConstMetric(alerts, prometheus.CounterValue, float64(count), string(kind))
		}
	}))
}
