package server

import (
	"flag"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/testenv"
)

var update = flag.Bool("update", false, "rewrite docs/openapi.json")

// described returns a server that has its routes and no services.
func described() *Server {
	s := &Server{config: config.Default(true), metrics: newMetrics()}
	s.addRoutes()
	return s
}

func TestOpenAPIDocumentIsFresh(t *testing.T) {
	response := httptest.NewRecorder()
	described().mux.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/openapi.json", nil))
	if response.Code != http.StatusOK {
		t.Fatal(response.Body)
	}
	testenv.Generated(t, "../../docs/openapi.json", response.Body.Bytes(), *update)
}
