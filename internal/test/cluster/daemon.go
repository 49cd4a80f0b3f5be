package cluster

import (
	"context"
	"os"
	"path/filepath"
)

// A Daemon is some other program that ends with the cluster, such as a database.
type Daemon struct{ *Agent }

// NewDaemon adds a daemon that has a machine of its own, but does not start it.
func (c *Cluster) NewDaemon(name string) (Daemon, error) {
	agent, err := c.newAgent(name)
	return Daemon{agent}, err
}

// NewDaemon adds a daemon on the client's machine, which PowerOff kills with
// its descendants. It does not start it.
func (c *Client) NewDaemon(name string) (Daemon, error) {
	agent := &Agent{Name: c.Name + "-" + name, Dir: filepath.Join(c.Dir, name)}
	c.cluster.mu.Lock()
	defer c.cluster.mu.Unlock()
	c.cluster.agents = append(c.cluster.agents, agent)
	return Daemon{agent}, os.Mkdir(agent.Dir, 0o755)
}

// Start runs the command, and waits until ready passes.
func (d Daemon) Start(ctx context.Context, ready func(context.Context) error, command ...string) error {
	if err := d.launch(nil, command[0], command[1:]...); err != nil {
		return err
	}
	return d.await(ctx, "be ready", ready)
}

// OwnerEnv is the KEY=value that makes a process count as the daemon's. It is
// for descendants that inherit no environment, as containers do not.
func (d Daemon) OwnerEnv() string { return ownerVariable + "=" + d.Dir }
