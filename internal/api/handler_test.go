package api

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func TestListsAreNeverNull(t *testing.T) {
	for _, path := range []string{"/v1/status", "/v1/history", "/v1/drill", "/v1/forecast", "/v1/allocations", "/v1/allocations?prefix=ff", "/v1/allocation/cd"} {
		response := request(new(fakeNode), http.MethodGet, path, "")
		must.Eq(t, http.StatusOK, response.Code)
		must.StrContains(t, response.Body.String(), "[]")
		must.StrNotContains(t, response.Body.String(), "null")
	}
}

func TestRefusalsAreTypedAndChangeNothing(t *testing.T) {
	for _, c := range []struct {
		method, path, body string
		status             int
		code               string
		candidates         int
	}{
		{"GET", "/v2/status", "", 404, "unknown_route", 0},
		{"GET", "/v1/cache/purge", `{"All": true}`, 404, "unknown_route", 0},
		{"GET", "/v1/forecast?outage=soon", "", 400, "bad_request", 0},
		{"GET", "/v1/forecast?outage=0s", "", 400, "bad_request", 0},
		{"GET", "/v1/forecast?upstream=etcd", "", 400, "bad_request", 0},
		{"GET", "/v1/forecast?upstream=vault:missing", "", 400, "bad_request", 0},
		{"GET", "/v1/forecast?power-cut=maybe", "", 400, "bad_request", 0},
		{"GET", "/v1/forecast?powercut=true", "", 400, "bad_request", 0},
		{"GET", "/v1/allocation/ff", "", 404, "unknown_allocation", 3},
		{"GET", "/v1/allocation/ab", "", 409, "ambiguous_prefix", 2},
		{"POST", "/v1/cache/purge", "", 400, "bad_request", 0},
		{"POST", "/v1/cache/purge", `{"AllocID": ""}`, 400, "bad_request", 0},
		{"POST", "/v1/cache/purge", `{"AllocID": "cd", "All": true}`, 400, "bad_request", 0},
		{"POST", "/v1/cache/purge", `{"Alloc": "cd", "All": true}`, 400, "bad_request", 0},
		{"POST", "/v1/cache/purge", `{"AllocID": "` + strings.Repeat("a", maxRequestBytes) + `"}`, 400, "bad_request", 0},
		{"POST", "/v1/cache/purge", `{"AllocID": "ab"}`, 409, "ambiguous_prefix", 2},
		{"PUT", "/v1/drill/vault", `{}`, 400, "bad_request", 0},
		{"PUT", "/v1/drill/vault", `{"Seconds": 0.5}`, 400, "bad_request", 0},
		{"PUT", "/v1/drill/vault", `{"Seconds": 3601}`, 400, "bad_request", 0},
		{"PUT", "/v1/drill/vault", `{"Seconds": 1e300}`, 400, "bad_request", 0},
		{"PUT", "/v1/drill/vault", `{"Seconds": 14, "Restart": true}`, 400, "bad_request", 0},
		{"PUT", "/v1/drill/etcd", `{"Seconds": 5}`, 400, "bad_request", 0},
		{"PUT", "/v1/drill/all/pki", `{"Seconds": 5}`, 400, "bad_request", 0},
		{"PUT", "/v1/drill/vault/missing", `{"Seconds": 5}`, 409, "drill_refused", 0},
	} {
		node, which := new(fakeNode), must.Sprint(c.method, c.path, c.body)
		response := request(node, c.method, c.path, c.body)
		var refusal Error
		must.NoError(t, json.Unmarshal(response.Body.Bytes(), &refusal), which)
		must.Eq(t, c.status, response.Code, which)
		must.Eq(t, c.code, refusal.Code, which)
		must.Len(t, c.candidates, refusal.Candidates, which)
		must.SliceEmpty(t, node.noted(), which)
	}
}
