package cluster

import (
	"context"
	"os"
	"path/filepath"
	"syscall"
)

// AddClient restarts the server as an agent that is also a client, and returns
// that client. The two share one Agent until Detach; use the server to start it.
func (s *Server) AddClient(ctx context.Context, options ClientOptions) (*Client, error) {
	options.Join = JoinNone
	client := &Client{Agent: s.Agent, Endpoint: s.Endpoint, API: s.API, TLS: s.files, Options: options, cluster: s.cluster, httpPort: s.httpPort}
	// It sorts first, so the server's own ports and addresses win.
	if err := os.WriteFile(filepath.Join(s.ConfigDir(), "0-client.hcl"), []byte(client.hcl()+options.HCL), 0o600); err != nil {
		return nil, err
	}
	if err := s.Stop(ctx, syscall.SIGKILL); err != nil {
		return nil, err
	}
	if err := s.Start(ctx); err != nil {
		return nil, err
	}
	return client, client.WaitReady(ctx)
}

// Detach gives the client from AddClient an Agent of its own, with the same
// directory and log, and expects its HTTP API on another port.
func (c *Client) Detach(httpPort int) (err error) {
	c.Agent = &Agent{Name: c.Name, Dir: c.Dir}
	c.cluster.mu.Lock()
	c.cluster.agents = append(c.cluster.agents, c.Agent)
	c.cluster.mu.Unlock()
	c.httpPort, c.Endpoint = httpPort, c.cluster.newEndpoint(httpPort, nomadTokenHeader, c.cluster.nomadToken)
	c.API, err = c.nomadAPI()
	return err
}

// Exec starts the agent with this command in place of its usual one, and waits for nothing.
func (a *Agent) Exec(command ...string) error { return a.launch(nil, command[0], command[1:]...) }
