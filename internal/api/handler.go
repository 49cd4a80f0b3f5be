package api

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

const maxRequestBytes = 4 << 10

// Handler serves the routes from node.
func Handler(node Node) http.Handler {
	s := server{node}
	mux := http.NewServeMux()
	mux.Handle("GET /v1/status", route(s.status))
	mux.Handle("GET /v1/allocations", route(s.allocations))
	mux.Handle("GET /v1/allocation/{prefix}", route(s.allocation))
	mux.Handle("GET /v1/forecast", route(s.forecast))
	mux.Handle("GET /v1/history", route(s.history))
	mux.Handle("POST /v1/allocation/{prefix}/revive", route(s.revive))
	mux.Handle("GET /v1/tokens", route(s.tokens))
	mux.Handle("POST /v1/tokens", route(s.issue))
	mux.Handle("POST /v1/cache/purge", route(s.purge))
	for _, path := range []string{"/v1/drill/{kind}", "/v1/drill/{kind}/{name}"} {
		mux.Handle("PUT "+path, route(s.startDrill))
		mux.Handle("DELETE "+path, route(s.endDrill))
	}
	mux.Handle("GET /v1/drill", route(s.drillFindings))
	mux.Handle("/", route(unknownRoute))
	return http.MaxBytesHandler(mux, maxRequestBytes)
}

var statusOf = map[string]int{
	codeBadRequest:     http.StatusBadRequest,
	codeUnknownRoute:   http.StatusNotFound,
	codeUnknownAlloc:   http.StatusNotFound,
	codeAmbiguous:      http.StatusConflict,
	codeDrillRefused:   http.StatusConflict,
	codeReviveRefused:  http.StatusConflict,
	codeControlRefused: http.StatusConflict,
}

func route[T any](answer func(*http.Request) (T, *Error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		result, refusal := answer(r)
		var body any = result
		if refusal != nil {
			w.WriteHeader(statusOf[refusal.Code])
			body = refusal
		}
		_ = json.NewEncoder(w).Encode(body) // fails only when the caller has left
	}
}

func refuse(code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

func decode(r *http.Request, into any) *Error {
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return refuse(codeBadRequest, "the body is not the JSON object that this route takes: %v", err)
	}
	return nil
}

// list returns a copy that encodes as [] when empty, never as null.
func list[T any](items []T) []T {
	return append([]T{}, items...)
}

func unknownRoute(r *http.Request) (struct{}, *Error) {
	return struct{}{}, refuse(codeUnknownRoute,
		"the agent has no route %s %s; if Holdover was just upgraded, restart the agent", r.Method, r.URL.Path)
}

type server struct{ node Node }

func (s server) status(r *http.Request) (structs.Status, *Error) {
	s.node.Look(r.Context())
	status := s.node.Status()
	status.Upstreams, status.Tasks, status.Warnings = list(status.Upstreams), list(status.Tasks), list(status.Warnings)
	return status, nil
}

func (s server) history(*http.Request) ([]structs.Outage, *Error) {
	outages := list(s.node.History())
	for i := range outages {
		outages[i].Tasks = list(outages[i].Tasks)
	}
	return outages, nil
}

func (s server) allocations(r *http.Request) ([]structs.Allocation, *Error) {
	s.node.Look(r.Context())
	return s.matching(r.URL.Query().Get("prefix")), nil
}

func (s server) allocation(r *http.Request) (structs.Allocation, *Error) {
	s.node.Look(r.Context())
	return s.only(r.PathValue("prefix"))
}

func (s server) matching(prefix string) []structs.Allocation {
	allocs := list(s.node.Allocations(strings.ToLower(prefix)))
	for i := range allocs {
		allocs[i].Tasks, allocs[i].Warnings = list(allocs[i].Tasks), list(allocs[i].Warnings)
	}
	slices.SortFunc(allocs, func(a, b structs.Allocation) int { return cmp.Compare(a.ID, b.ID) })
	return allocs
}

func (s server) only(prefix string) (structs.Allocation, *Error) {
	allocs := s.matching(prefix)
	var refusal *Error
	switch len(allocs) {
	case 1:
		return allocs[0], nil
	case 0:
		refusal = refuse(codeUnknownAlloc,
			"no allocation on this node starts with %q; if it has not ended, ask on the node that runs it", prefix)
		allocs = s.matching("")
	default:
		refusal = refuse(codeAmbiguous, "%d allocations start with %q; give more of the ID", len(allocs), prefix)
	}
	for _, a := range allocs {
		refusal.Candidates = append(refusal.Candidates, Candidate{a.ID, a.Namespace, a.JobID, a.Group})
	}
	return structs.Allocation{}, refusal
}

func (s server) purge(r *http.Request) (PurgeResult, *Error) {
	var request PurgeRequest
	var result PurgeResult
	if refusal := decode(r, &request); refusal != nil {
		return result, refusal
	}
	if request.All == (request.AllocID != "") {
		return result, refuse(codeBadRequest, `give either "AllocID", or "All": true`)
	}
	if !request.All {
		alloc, refusal := s.only(request.AllocID)
		if refusal != nil {
			return result, refusal
		}
		result.AllocID = alloc.ID
	}
	result.Dropped, result.Durable = s.node.Purge(result.AllocID)
	for _, c := range s.node.Status().Controls {
		if c.Kind == structs.ControlOverride && (request.All || c.AllocID == result.AllocID) {
			result.Overrides++
		}
	}
	return result, nil
}

func (s server) revive(r *http.Request) (structs.Allocation, *Error) {
	alloc, refusal := s.allocation(r)
	if refusal != nil {
		return alloc, refusal
	}
	if err := s.node.Revive(alloc.ID); err != nil {
		return alloc, refuse(codeReviveRefused, "allocation %.8s is not started again, since %v", alloc.ID, err)
	}
	return alloc, nil
}

func (s server) tokens(*http.Request) ([]structs.LocalToken, *Error) {
	return list(s.node.Tokens()), nil
}

func (s server) issue(r *http.Request) (Token, *Error) {
	ttl, refusal := decodeLength(r, MinTokenTTL, MaxTokenTTL)
	if refusal != nil {
		return Token{}, refusal
	}
	return s.node.Issue(ttl), nil
}

func decodeLength(r *http.Request, least, most time.Duration) (time.Duration, *Error) {
	var request lengthRequest
	if refusal := decode(r, &request); refusal != nil {
		return 0, refusal
	}
	return request.within(least, most)
}

func (request lengthRequest) within(least, most time.Duration) (time.Duration, *Error) {
	// Compared as seconds, since a huge number would overflow a Duration.
	if request.Seconds < least.Seconds() || request.Seconds > most.Seconds() {
		return 0, refuse(codeBadRequest, `"Seconds" must be from %v to %v`, least.Seconds(), most.Seconds())
	}
	return time.Duration(request.Seconds * float64(time.Second)), nil
}

func (s server) startDrill(r *http.Request) (structs.Status, *Error) {
	var request drillRequest
	if refusal := decode(r, &request); refusal != nil {
		return structs.Status{}, refusal
	}
	least := minDrill
	if request.Restart {
		least = minRestartDrill
	}
	d, refusal := request.within(least, maxDrill)
	if refusal != nil {
		return structs.Status{}, refusal
	}
	return s.drill(r, d, request.Restart)
}

func (s server) endDrill(r *http.Request) (structs.Status, *Error) {
	return s.drill(r, 0, false)
}

func (s server) drill(r *http.Request, d time.Duration, restart bool) (structs.Status, *Error) {
	kind, name := structs.Kind(r.PathValue("kind")), r.PathValue("name")
	switch kind {
	case structs.KindNomad, structs.KindConsul, structs.KindVault:
	case allKinds:
		if name != "" {
			return structs.Status{}, refuse(codeBadRequest, "all takes no cluster name; name the kind instead")
		}
		kind = ""
	default:
		return structs.Status{}, refuse(codeBadRequest, "unknown upstream %q; use nomad, consul, vault or all", kind)
	}
	var err error
	if restart {
		err = s.node.DrillWithRestart(r.Context(), kind, name, d)
	} else {
		err = s.node.Drill(kind, name, d)
	}
	if err != nil {
		return structs.Status{}, refuse(codeDrillRefused, "%v", err)
	}
	return s.status(r)
}
