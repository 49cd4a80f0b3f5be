package jobcheck

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/internal/workload"
)

// This file has what a task needs from beyond its node in order to start again.

const dockerDriver = "docker"

var variable = regexp.MustCompile(`\$\{([^}]*)\}`)

func (s scope) checkImage(driver string, config map[string]any, where string, env map[string]string) {
	image, _ := config["image"].(string)
	// With load, the image comes from a file in the task's directory.
	if load, _ := config["load"].(string); driver != dockerDriver || load != "" {
		return
	}
	interpolate := func(text string) string {
		return variable.ReplaceAllStringFunc(text, func(written string) string {
			return cmp.Or(env[variable.FindStringSubmatch(written)[1]], written)
		})
	}
	forced, _ := strconv.ParseBool(interpolate(fmt.Sprint(config["force_pull"])))

	var steps []string
	if image != "" && workload.AlwaysPulled(interpolate(image), false) {
		steps = append(steps, "give the image a digest, or a tag other than latest")
	}
	if forced {
		steps = append(steps, "remove force_pull")
	}
	if len(steps) > 0 {
		s.add(ImagePulled, Risk,
			fmt.Sprintf("Nomad pulls %s at every start, even if it is on the disk, so the task cannot start again without its registry.",
				cmp.Or(image, "the image")),
			fmt.Sprintf("In %s, %s.", where, strings.Join(steps, ", and ")))
	}
}

// checkSidecar covers the proxy, which only a registered job lists as a task.
func (s scope) checkSidecar(service *api.Service) {
	if task := value(service.Connect).SidecarTask; task != nil && !s.job.registered {
		s.checkImage(cmp.Or(task.Driver, dockerDriver), task.Config, fmt.Sprintf("the sidecar_task of service %q", service.Name), task.Env)
	}
}

// checkAddress leaves out the addresses that a driver or CNI gives at each start.
func (s scope) checkAddress(service *api.Service) {
	if service.Provider == "nomad" && service.Address == "" && slices.Contains([]string{"", "auto", "host"}, service.AddressMode) {
		s.add(FixedAddress, Note,
			fmt.Sprintf("Service %q keeps the address at which it was placed, even if its node boots on a new one.", service.Name),
			`If the node's address can change, set address = "${attr.unique.network.ip-address}" in the service, and remove address_mode.`)
	}
}

// checkArtifacts names destinations, since a source can have credentials in it.
func (s scope) checkArtifacts() {
	for _, artifact := range s.task.Artifacts {
		s.add(Artifact, Risk,
			fmt.Sprintf("The artifact in %q outlasts restarts, but not its allocation. "+
				"A task that starts afresh must download it again, and fails while the source is out of reach.",
				value(artifact.RelativeDest)),
			"Put the files in the image or on a host volume, and remove the artifact block.")
	}
}

func (s scope) checkVolumes() {
	for _, name := range slices.Sorted(maps.Keys(s.group.Volumes)) {
		if value(s.group.Volumes[name]).Type == "csi" {
			s.add(CSIVolume, Risk,
				fmt.Sprintf("After a reboot Nomad must claim CSI volume %q from the servers, so the group cannot start without them.", name),
				`Move the data to a host volume with the source's name. `+
					`Then set type = "host" in the volume block, and remove access_mode, attachment_mode and mount_options.`)
		}
	}
}
