package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/hashicorp/nomad/api"
)

// A Client is a Nomad client. Its Endpoint and API are the client's own HTTP
// API, so calls to them do cross the links.
type Client struct {
	*Agent
	*Endpoint
	API *api.Client // with a management token
	TLS TLSFiles    // the node's certificate, for all three upstreams

	// Options may be changed, and take effect at the next Start or Reload. Set
	// or clear Holdover to switch a node that has running tasks.
	Options ClientOptions

	cluster  *Cluster
	httpPort int
	boot     boot
}

// StartClient adds a client, and waits until jobs can be placed on it.
func (c *Cluster) StartClient(ctx context.Context, options ClientOptions) (*Client, error) {
	client, err := c.NewClient(options)
	if err != nil {
		return nil, err
	}
	if err := client.Start(ctx); err != nil {
		return nil, err
	}
	return client, client.WaitReady(ctx)
}

// NewClient adds a client and writes its configuration, but does not start it.
func (c *Cluster) NewClient(options ClientOptions) (client *Client, err error) {
	c.mu.Lock()
	c.clients++
	name := fmt.Sprintf("c%d", c.clients)
	c.mu.Unlock()

	client = &Client{Options: options, cluster: c}
	if client.Agent, err = c.newAgent(name); err != nil {
		return nil, err
	}
	if err := errors.Join(c.reservePorts(&client.httpPort), client.RotateCertificate()); err != nil {
		return nil, err
	}
	client.Endpoint = c.newEndpoint(client.httpPort, nomadTokenHeader, c.nomadToken)
	if client.API, err = client.nomadAPI(); err != nil {
		return nil, err
	}
	return client, client.writeConfig()
}

// HostKey is the file that holds Holdover's default key.
func (c *Client) HostKey() string { return filepath.Join(stateHome(c.Dir), "holdover", "key") }

// Launch starts the agent and waits for nothing. See Wait for its exit code.
func (c *Client) Launch() error {
	if err := c.writeConfig(); err != nil {
		return err
	}
	program, args := c.cluster.nomadPath, []string{"agent", "-config=" + c.ConfigDir()}
	if c.Options.Holdover != "" {
		program, args = c.cluster.race.agent(c.Options.Holdover), append(args, "-nomad-bin="+program)
	}
	env := append(c.cluster.race.env(), c.cluster.pathWithNomad())
	if consul := c.cluster.Consul; consul != nil && consul.NodeToken != "" {
		// Nomad 1.11 does not give consul.token to templates.
		env = append(env, "CONSUL_HTTP_TOKEN="+consul.NodeToken)
	}
	command := append(c.boot.enter(), program)
	command = append(append(command, args...), c.Options.Args...)
	return c.launch(append(env, c.Options.Env...), command[0], command[1:]...)
}

// Start starts the agent and waits until its HTTP API answers, which it does
// with every link cut too. Tasks are restored after that.
func (c *Client) Start(ctx context.Context) error {
	if err := c.Launch(); err != nil {
		return err
	}
	return c.await(ctx, "answer", func(ctx context.Context) error {
		err := c.Call(ctx, http.MethodGet, "/v1/agent/health", nil, nil)
		if _, answered := errors.AsType[*StatusError](err); answered {
			return nil
		}
		return err
	})
}

// Stop is Agent.Stop, then a wait for the subprocesses through which Nomad
// writes templates. They outlive it, and would put back a file that a test
// removes.
func (c *Client) Stop(ctx context.Context, signal syscall.Signal) error {
	if err := c.Agent.Stop(ctx, signal); err != nil {
		return err
	}
	return awaitNone(ctx, c.Name+"'s template writers to exit", func() []int { return templateWriters(c.Dir) })
}

// Restart stops the agent with the signal and starts it again. Tasks stay.
func (c *Client) Restart(ctx context.Context, signal syscall.Signal) error {
	if err := c.Stop(ctx, signal); err != nil {
		return err
	}
	return c.Start(ctx)
}

// Reload writes the configuration again and sends SIGHUP.
func (c *Client) Reload() error {
	if err := c.writeConfig(); err != nil {
		return err
	}
	return c.Signal(syscall.SIGHUP)
}

// PowerOff is a power cut: the agent, executors and tasks die at once, and
// each task's secrets/ and private/ are emptied. See also ClientOptions.NewBoots.
func (c *Client) PowerOff(ctx context.Context) error {
	if err := errors.Join(killOwned(c.Dir), unmountUnder(c.Dir)); err != nil {
		return err
	}
	_, err := c.Wait(ctx)
	for _, volatile := range []string{"secrets", "private"} {
		for _, path := range glob(c.DataDir(), "alloc/*/*", volatile, "*") {
			err = errors.Join(err, os.RemoveAll(path))
		}
	}
	if err == nil && c.Options.NewBoots {
		err = c.boot.end(c.Dir)
	}
	return err
}

// Reboot is PowerOff, then Start.
func (c *Client) Reboot(ctx context.Context) error {
	if err := c.PowerOff(ctx); err != nil {
		return err
	}
	return c.Start(ctx)
}

// RotateCertificate writes a new key and certificate over the node's. The
// agent reads them at the next Reload or Start.
func (c *Client) RotateCertificate() (err error) {
	c.TLS, err = c.cluster.ca.issue(c.Dir, "client.global.nomad")
	return err
}

// Processes returns the PIDs of all that runs on this node: the agent, its
// child, executors and tasks.
func (c *Client) Processes() []int { return ownedPIDs(c.Dir) }

// NodeID returns the node's ID, or "" before its first start.
func (c *Client) NodeID() string { return readFile(filepath.Join(c.DataDir(), "client", "client-id")) }

// Node returns the servers' view of the node.
func (c *Client) Node(ctx context.Context) (*api.Node, error) {
	node, _, err := c.cluster.API().Nodes().Info(c.NodeID(), queryOptions(ctx))
	return node, err
}

// WaitReady waits until the servers say that the node is ready and can run
// jobs, with Vault if the cluster has it.
func (c *Client) WaitReady(ctx context.Context) error {
	return c.await(ctx, "be ready", func(ctx context.Context) error {
		node, err := c.Node(ctx)
		switch {
		case err != nil:
			return err
		case node.Status != api.NodeStatusReady:
			return fmt.Errorf("it is %s", node.Status)
		case node.Attributes["driver.raw_exec"] == "":
			return errors.New("it has no raw_exec driver")
		case c.cluster.Vault != nil && node.Attributes["vault.version"] == "":
			return errors.New("it has not reached Vault")
		}
		return nil
	})
}

// Nomad runs the nomad CLI against this client; see [Cluster.Nomad].
func (c *Client) Nomad(ctx context.Context, args ...string) (Output, error) {
	return c.cluster.run(ctx, c.cluster.nomadEnv(c.Endpoint), c.cluster.nomadPath, args)
}

// Holdover runs `holdover <args>` as an operator on this node would, with
// HOLDOVER_DATA_DIR and the NOMAD_* variables set. An exit code other than 0
// is part of the output, not an error.
func (c *Client) Holdover(ctx context.Context, args ...string) (Output, error) {
	if c.Options.Holdover == "" {
		return Output{}, fmt.Errorf("%s is a stock client", c.Name)
	}
	return c.cluster.run(ctx, c.operatorEnv(), c.Options.Holdover, args)
}

// HoldoverCommand is Holdover for callers that feed, stream or kill the
// command. It is not started.
func (c *Client) HoldoverCommand(ctx context.Context, args ...string) *exec.Cmd {
	return c.cluster.command(ctx, c.operatorEnv(), c.Options.Holdover, args)
}

func (c *Client) operatorEnv() []string {
	return append(c.cluster.nomadEnv(c.Endpoint), "HOLDOVER_DATA_DIR="+c.DataDir(), c.cluster.pathWithNomad())
}

func (c *Cluster) pathWithNomad() string {
	return "PATH=" + filepath.Dir(c.nomadPath) + ":" + os.Getenv("PATH")
}
