package servers

import (
	"io"
	"net/http"
)

// Vault is an active, unsealed Vault that has these routes, which are patterns
// of [http.ServeMux]. Elsewhere it has nothing, and tells only a caller with a token.
func Vault(routes map[string]http.HandlerFunc) http.Handler {
	mux := http.NewServeMux()
	for pattern, handler := range routes {
		mux.Handle(pattern, handler)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch _, pattern := mux.Handler(r); {
		case r.URL.Path == "/v1/sys/health":
			sendJSON(w, http.StatusOK, `{"initialized": true, "sealed": false, "standby": false}`)
		case pattern != "":
			mux.ServeHTTP(w, r)
		case r.Header.Get("X-Vault-Token") == "":
			sendJSON(w, http.StatusForbidden, `{"errors": ["permission denied"]}`)
		default:
			sendJSON(w, http.StatusNotFound, `{"errors": []}`)
		}
	})
}

func sendJSON(w http.ResponseWriter, status int, body string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body)
}
