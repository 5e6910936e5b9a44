package e2bapi

import "net/http"

// Pages of any origin may call a sandbox's own services, chiefly for signed URLs. Those
// take no cookie, so a page can do only what the token or signature that it holds allows.

func allowOrigin(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Origin") != "" {
		w.Header().Set("Access-Control-Allow-Origin", "*")
		w.Header().Set("Access-Control-Expose-Headers", "*")
	}
}

// isSandboxAPI goes by the path if it must, since a preflight carries no routing header.
func (d *Door) isSandboxAPI(preflight *http.Request, id string, port uint16) bool {
	if id != "" {
		return port == daemonPort || port == interpreterPort
	}
	intended := *preflight
	intended.Method = preflight.Header.Get("Access-Control-Request-Method")
	for _, mux := range []*http.ServeMux{d.daemon, d.interpreter} {
		if _, pattern := mux.Handler(&intended); pattern != "/" && pattern != "" {
			return true
		}
	}
	return false
}

func answerPreflight(w http.ResponseWriter, r *http.Request) {
	allowOrigin(w, r)
	w.Header().Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
	w.Header().Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
	w.Header().Set("Access-Control-Max-Age", "7200")
	w.WriteHeader(http.StatusNoContent)
}
