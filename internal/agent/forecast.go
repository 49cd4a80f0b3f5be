package agent

import (
	"context"
	"slices"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/api"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/status"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// Forecast implements api.Node.
func (n *node) Forecast(request api.ForecastRequest) (structs.Forecast, error) {
	return n.reader.Forecast(status.Outage(request))
}

// lacksTokenCheck knows the check by its label, which alone names no template function.
func (n *node) lacksTokenCheck(task servicecache.Owner) bool {
	var answered, checked bool
	servers := upstream.Servers.String()
	n.cache.Each(task, func(e servicecache.Entry) {
		if e.Key.Upstream == servers && !e.Private {
			answered, checked = true, checked || e.Label.Func == ""
		}
	})
	return answered && !checked
}

func (d *disk) durable() bool {
	return d.problem == "" && !slices.ContainsFunc(d.files(), func(f *durable.File) bool { return f.Health().Problem != "" })
}

// report tells the servers what the fleet needs of the forecast, until ctx ends.
func (n *node) report(ctx context.Context) {
	reporter := status.Reporter{Reader: n.reader, Reports: n.updates, Warnings: func() []structs.Warning { return n.Status().Warnings }}
	reporter.Run(ctx)
}
