package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/airlock-run/airlock/api"
)

// UsageReport returns metered usage by day and user.
func (c *Client) UsageReport(ctx context.Context, q api.UsageQuery) (api.UsageReport, error) {
	query := url.Values{"user": {q.User}, "all": {strconv.FormatBool(q.All)}}
	if q.Days != 0 {
		query.Set("days", strconv.Itoa(q.Days))
	}
	return c.call[api.UsageReport](ctx, request{method: http.MethodGet, path: "/v1/usage", query: query})
}
