package agent

import (
	"context"

	"github.com/nomad-holdover/holdover/internal/status"
	"github.com/nomad-holdover/holdover/internal/wait"
)

// nomadVersion is empty until the client first tries to register, which it does
// as it starts, with or without servers.
func (n *node) nomadVersion() string { return n.reader.Attribute("nomad.version") }

func (n *node) warnOfUntestedNomad(ctx context.Context) {
	for changed := n.host.Changed(); n.nomadVersion() == ""; changed = n.host.Changed() {
		if !wait.For(ctx, wait.Forever, changed) {
			return
		}
	}
	for _, warning := range status.UntestedNomad(n.nomadVersion()) {
		n.log.Warn(warning.Message + " " + warning.Remedy)
	}
}
