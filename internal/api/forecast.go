package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nomad-holdover/holdover/internal/plaintext"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// DefaultOutage is a long weekend, as is the default stale_limit.
const DefaultOutage = 72 * time.Hour

// ForecastRequest is an outage to forecast.
type ForecastRequest struct {
	Length time.Duration
	// An empty Kind means every upstream, and an empty Name every cluster of the kind.
	Kind     structs.Kind
	Name     string
	PowerCut bool
}

// CheckOutageLength refuses a length that the agent would refuse.
func CheckOutageLength(d time.Duration) error {
	if d < time.Second {
		return fmt.Errorf("an outage lasts at least 1s, not %s", d)
	}
	return nil
}

// ParseUpstream reads nomad, consul, vault, vault:NAME, or all, which has no kind.
func ParseUpstream(text string) (_ structs.Kind, name string, _ error) {
	if text == allKinds {
		return "", "", nil
	}
	kind, name, named := strings.Cut(text, ":")
	if named && name == "" || !slices.Contains([]structs.Kind{structs.KindNomad, structs.KindConsul, structs.KindVault}, structs.Kind(kind)) {
		return "", "", fmt.Errorf("unknown upstream %q: use nomad, consul, vault, all or vault:NAME", text)
	}
	return structs.Kind(kind), name, nil
}

func (s server) forecast(r *http.Request) (structs.Forecast, *Error) {
	request := ForecastRequest{Length: DefaultOutage}
	for key, values := range r.URL.Query() {
		if err := request.set(key, values[0]); err != nil {
			return structs.Forecast{}, refuse(codeBadRequest, "%q: %v", key, err)
		}
	}
	s.node.Look(r.Context())
	forecast, err := s.node.Forecast(request)
	if err != nil {
		return forecast, refuse(codeBadRequest, "%v", err)
	}
	forecast.Upstreams, forecast.Losses = list(forecast.Upstreams), list(forecast.Losses)
	return forecast, nil
}

func (f *ForecastRequest) set(key, value string) (err error) {
	switch key {
	case "outage":
		if f.Length, err = plaintext.ParseDuration(value); err == nil {
			err = CheckOutageLength(f.Length)
		}
	case "upstream":
		f.Kind, f.Name, err = ParseUpstream(value)
	case "power-cut":
		if f.PowerCut, err = strconv.ParseBool(value); err != nil {
			err = fmt.Errorf("write true or false, not %q", value)
		}
	default:
		err = errors.New("the route takes only outage, upstream and power-cut")
	}
	return err
}

// Forecast is [Node.Forecast].
func (c *Client) Forecast(ctx context.Context, request ForecastRequest) (structs.Forecast, error) {
	query := url.Values{"outage": {request.Length.String()}, "power-cut": {strconv.FormatBool(request.PowerCut)}}
	if request.Kind != "" {
		query.Set("upstream", strings.TrimSuffix(string(request.Kind)+":"+request.Name, ":"))
	}
	return call[structs.Forecast](ctx, c, callTimeout, http.MethodGet, "/v1/forecast?"+query.Encode(), nil)
}
