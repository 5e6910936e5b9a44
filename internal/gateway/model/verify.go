package model

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

// verifyPatience is how long a provider has to say that a key is wrong.
const verifyPatience = 5 * time.Second

// Verify asks for the list of models, which is free. It fails only if the provider
// cannot be reached or does not know the key: a proxy may well lack that list.
func (r *Route) Verify(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, verifyPatience)
	defer cancel()
	asked := &http.Request{URL: &url.URL{Path: "/v1/models"}, Header: http.Header{"Anthropic-Version": {"2023-06-01"}}}
	request := r.outgoing(asked.WithContext(ctx), nil)
	request.Method, request.Body, request.GetBody = http.MethodGet, nil, nil
	response, err := r.options.Transport.RoundTrip(request)
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return nil
	} else if err != nil {
		return fault.New(fault.Unavailable, "the model at %s cannot be reached: %s", r.upstream.Host, r.masker.String(err.Error())).
			Fix("check the address, and the server's network and proxy")
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusUnauthorized {
		return nil
	}
	// OpenAI answers so, too, for a good key that may call models but not list them.
	if reason, _ := io.ReadAll(io.LimitReader(response.Body, 4<<10)); bytes.Contains(reason, []byte("scope")) {
		return nil
	}
	return fault.New(fault.Invalid, "%s does not accept the key", r.upstream.Host).Fix("check %s, or the key of the profile's route", r.options.KeyName())
}

// BaseURLVariable returns the variable in which a protocol's SDKs look for another address than the vendor's.
func BaseURLVariable(protocol api.ModelProtocol) string { return protocols[protocol].variable }
