package gateway

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"

	"github.com/airlock-run/airlock/internal/guest/wire"
)

// largeBody is the size from which splicing a body is worth giving up both its connections.
const largeBody = 16 << 20

var errHandedOver = errors.New("the connection was handed over")

// handover takes a large plain response's body away from net/http, which can only copy it.
type handover struct {
	from   *ownedConn
	body   io.ReadCloser // set if it was taken
	length int64
}

// watch returns a context in which a request tells which connection it is on.
func (h *handover) watch(ctx context.Context) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { h.from, _ = info.Conn.(*ownedConn) }})
}

// consider leaves a response that it takes with no body.
func (h *handover) consider(w http.ResponseWriter, response *http.Response) {
	if h.from != nil && response.ContentLength >= largeBody && response.Request.Method == http.MethodGet && response.Request.Body == nil && response.Body != http.NoBody {
		h.from.handedOver.Store(true)
		w.Header().Set("Connection", "close")
		h.body, h.length, response.Body = response.Body, response.ContentLength, http.NoBody
	}
}

// finish sends the body that was taken, after the headers. To net/http the
// response is short, so it then closes the connection, as the headers have said.
func (h *handover) finish(ctx context.Context, w http.ResponseWriter, to *wire.Stream) {
	defer context.AfterFunc(ctx, func() { _ = h.from.closeAnyway() })()
	defer func() { _ = h.from.closeAnyway() }()
	defer h.body.Close()
	readAhead, err := io.Copy(w, h.body)
	if errors.Is(err, errHandedOver) && http.NewResponseController(w).Flush() == nil {
		_, _ = to.SendFrom(h.from.Conn, h.length-readAhead) // the client can tell if it is short
	}
}
