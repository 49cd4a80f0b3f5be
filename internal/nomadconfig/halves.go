package nomadconfig

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Halves are the two agents that take the place of a combined one. Both keep
// its data_dir, in which a server and a client use different folders.
type Halves struct {
	Server, Client Half

	ServerAddress string // as the client dials it
	FromTemplate  bool   // ServerAddress is what a template gave on this host
	LogFile       string // the client's, if the agent has one
	TurnsOn       bool   // stale_ok was unset, and the client now sets it
	StaysOff      bool   // stale_ok is false
}

// A Half is one agent's configuration. Its paths are relative to its directory.
type Half struct {
	Files   map[string][]byte
	Configs []string // what -config is to name, in order
}

// Split leaves the server every port, so that its peers and other clients
// notice nothing, and gives the client another for HTTP, its only listener.
func (c *Combined) Split(clientPort int) (h Halves, err error) {
	if h.ServerAddress, h.FromTemplate, err = c.serverAddress(); err != nil {
		return h, err
	}
	// The blocks have to go, since a later file cannot disable what an earlier one enabled.
	if h.Server, err = c.half("client", "plugin"); err != nil {
		return h, err
	}
	if h.Client, err = c.half("server", "autopilot", "keyring"); err != nil {
		return h, err
	}
	if c.logFile.value != "" {
		// A prefix, because the server's rotation deletes whatever matches "<its name>-*".
		dir, name := path.Split(c.logFile.value)
		h.LogFile = dir + "client-" + cmp.Or(name, "nomad.log")
	}
	h.TurnsOn, h.StaysOff = c.Settings.StaleOK == nil, c.isOff()
	h.Client.addLast(c.clientChanges(h, clientPort))
	return h, nil
}

// half gives each of several -config a directory of its own, as Derive does.
func (c *Combined) half(without ...string) (Half, error) {
	h := Half{Files: map[string][]byte{}}
	for i, source := range c.sources {
		dir := "."
		if len(c.sources) > 1 {
			dir = strconv.Itoa(i + 1)
		}
		if len(source) > 0 {
			h.Configs = append(h.Configs, dir)
		}
		for _, f := range source {
			content, left, err := f.without(without...)
			if err != nil {
				return h, err
			}
			// Among several -config, even an empty file changes the result; see merge.
			if left || len(c.sources) > 1 {
				h.Files[path.Join(dir, f.copyName())] = content
			}
		}
	}
	return h, nil
}

// addLast adds a file that Nomad reads after all the others.
func (h *Half) addLast(content string) {
	name := "zz-split.hcl"
	if !slices.Equal(h.Configs, []string{"."}) {
		h.Configs = append(h.Configs, name)
	}
	for other := range h.Files {
		if other >= name {
			name = other + "-split.hcl"
		}
	}
	h.Files[name] = []byte(content)
}

func (c *Combined) clientChanges(h Halves, port int) string {
	var w hclWriter
	w.line(`# What "holdover config split" changed for the client. Nomad must read this file last.`)
	w.text("log_file", h.LogFile)
	w.block("ports", func() { w.line("http = %d", port) })
	if host, old := cutPort(c.advertisedHTTP.value); old != 0 {
		w.block("advertise", func() { w.text("http", fmt.Sprintf("%s:%d", host, port)) })
	}
	w.block("client", func() {
		// Nomad adds this list to those in other files.
		listed := c.merged.servers
		if !slices.Contains(listed, h.ServerAddress) && !slices.Contains(listed, strings.TrimSuffix(h.ServerAddress, ":4647")) {
			w.line("servers = [%s]", quote(h.ServerAddress))
		}
		if h.TurnsOn {
			w.block("template", func() { w.line("stale_ok = true") })
		}
	})
	return w.String()
}
