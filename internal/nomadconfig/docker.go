package nomadconfig

import (
	"cmp"
	"strings"
)

// Docker is how Nomad's driver of that name is set up.
type Docker struct {
	Socket      string // empty if dockerd is reached by TCP
	KeepsImages bool   // image garbage collection is off
}

// dockerBlock is the driver's config block. A later one replaces it whole.
type dockerBlock struct {
	endpoint text
	gcImage  *bool
}

// decodeDocker drops its errors. The driver judges this block by rules of its
// own, and what we read here is only for advice and for a wait.
func decodeDocker(root block) (docker *dockerBlock) {
	d := &decoder{}
	for _, plugins := range d.blocks(root, "plugin") {
		for _, plugin := range d.blocks(plugins, "docker") {
			for _, config := range d.blocks(plugin, "config") {
				if len(config) > 0 {
					docker = cmp.Or(docker, &dockerBlock{})
					d.text(config, "endpoint", &docker.endpoint)
				}
				for _, gc := range d.blocks(config, "gc") {
					if len(gc) > 0 {
						d.boolean(gc, "image", &docker.gcImage)
					}
				}
			}
		}
	}
	return docker
}

func (c *Config) resolveDocker() error {
	written := cmp.Or(c.merged.docker, &dockerBlock{})
	endpoint := cmp.Or(written.endpoint.value, c.env.get("DOCKER_HOST"), "unix:///var/run/docker.sock")
	if socket, ok := strings.CutPrefix(endpoint, "unix://"); ok {
		c.Docker.Socket = socket
	}
	c.Docker.KeepsImages = !valueOr(written.gcImage, true)
	return nil
}
