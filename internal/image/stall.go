package image

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
)

// impatient fails a download that stops moving, since every pull of its layer waits for it.
type impatient struct{ next http.RoundTripper }

func (t impatient) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(request.Context())
	response, err := t.next.RoundTrip(request.WithContext(ctx))
	if err != nil {
		cancel()
		return nil, err
	}
	response.Body = watchedBody{response.Body, cancel}
	return response, nil
}

type watchedBody struct {
	body   io.ReadCloser
	cancel func()
}

func (b watchedBody) Read(p []byte) (int, error) {
	watch := time.AfterFunc(responseTimeout, b.cancel)
	n, err := b.body.Read(p)
	if !watch.Stop() {
		err = fault.New(fault.Unavailable, "the registry sent nothing for %s", responseTimeout).Fix("try again")
	}
	return n, err
}

func (b watchedBody) Close() error {
	defer b.cancel()
	return b.body.Close()
}
