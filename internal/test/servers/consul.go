package servers

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const (
	consulIndex       = 5 // nothing ever changes
	consulDefaultWait = 5 * time.Minute
)

// Consul is a Consul with a leader, which answers every read with the caller's
// token. It has JWT logins, which the real one that we can get does not, and
// refuses one that contains "expired".
func Consul() http.Handler {
	var logins atomic.Int64
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Content-Type", "application/json")
		switch {
		case r.URL.Path == "/v1/status/leader":
			fmt.Fprint(w, `"127.0.0.1:8300"`)
		case strings.Contains(string(body), "expired"):
			http.Error(w, "token is expired", http.StatusInternalServerError)
		case r.URL.Path == "/v1/acl/login":
			fmt.Fprintf(w, `{"SecretID":"token-%d"}`, logins.Add(1))
		default:
			awaitChange(r)
			w.Header().Set("X-Consul-Index", strconv.Itoa(consulIndex))
			w.Header().Set("X-Consul-Knownleader", "true")
			w.Header().Set("X-Consul-Lastcontact", "0")
			fmt.Fprintf(w, `["for %s"]`, r.Header.Get("X-Consul-Token"))
		}
	})
}

// awaitChange holds a blocking query whose caller is up to date.
func awaitChange(r *http.Request) {
	if index, _ := strconv.Atoi(r.URL.Query().Get("index")); index < consulIndex {
		return
	}
	wait, _ := time.ParseDuration(r.URL.Query().Get("wait"))
	select {
	case <-time.After(cmp.Or(wait, consulDefaultWait)):
	case <-r.Context().Done():
	}
}
