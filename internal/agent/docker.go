package agent

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/internal/wait"
	"github.com/nomad-holdover/holdover/internal/workload"
)

// dockerWait leaves Nomad time to start within systemd's usual 90 s.
const dockerWait = time.Minute

// awaitDocker keeps Nomad from starting before dockerd does, on a node that is to
// start its tasks with no servers.
//
// Holding back the list of allocations is not enough for Docker. Nomad sets up
// bridge networks and starts system jobs at once, and without dockerd they fail
// for good. With the servers there, they are replaced as on stock Nomad.
func (n *node) awaitDocker(ctx context.Context) {
	socket := n.config.Docker.Socket
	if !n.config.Settings.StaleReboot || socket == "" || !slices.Contains(n.host.Needed(), workload.Docker) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, dockerWait)
	defer cancel()
	why := fmt.Sprintf("Nomad's docker driver would not find dockerd at %s; Nomad starts when that answers, or at %s",
		socket, time.Now().Add(dockerWait).UTC().Format("15:04:05Z"))
	defer n.unstarted.Store(nil)
	for !dockerAnswers(ctx, socket) {
		if servers := n.rpc.Link.View(); servers.Probed && !servers.Down() {
			return
		}
		if n.unstarted.Swap(&why) == nil {
			n.log.Warn("waiting for dockerd before starting Nomad", "socket", socket, "at_most", dockerWait)
		}
		if !wait.For(ctx, 250*time.Millisecond) {
			return
		}
	}
}

// dockerAnswers does not go by the socket alone, which dockerd opens early.
func dockerAnswers(ctx context.Context, socket string) bool {
	client := http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}}
	ping, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://docker/_ping", nil) // a constant
	response, err := client.Do(ping)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// withheld says why tasks that died with the machine are not being started, and
// whether that is because Nomad itself has not been.
func (n *node) withheld() (why string, unstarted bool) {
	if why := n.unstarted.Load(); why != nil {
		return *why, true
	}
	return n.replay.Withheld(), false
}
