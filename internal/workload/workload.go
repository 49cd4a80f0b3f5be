// Package workload says what an allocation needs of its node in order to run,
// and to start again after a power cut. It is read from the allocation's stored
// body, and is not stored itself.
package workload

import (
	"time"

	"github.com/nomad-holdover/holdover/internal/templates"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// Docker is the name of that driver.
const Docker = "docker"

// Workload is one allocation's needs. It is shared, and must not be changed.
type Workload struct {
	Tasks []Task
	// Bridge is set if the group has a network namespace that CNI sets up.
	Bridge bool
	// Mesh is set if it has a service with a connect block.
	Mesh bool
	// CSI is set if it has a CSI volume, which Nomad claims again after a reboot.
	CSI bool
	// System is set for a system job, which starts without waiting for the servers.
	System bool
	// Attributes are the upstreams whose node attributes a system job is bound
	// to. The servers check those again when the node reconnects.
	Attributes []structs.Kind

	Reschedule Reschedule
	// Identified is set if the body has its tasks' default identities. Earlier
	// releases did not store them.
	Identified bool
}

// Reschedule is a group's reschedule block, and the servers' use of it so far.
type Reschedule struct {
	Attempts        int
	Unlimited       bool
	Interval        time.Duration
	Delay, MaxDelay time.Duration
	Function        string
	Past            []Rescheduled
}

// Rescheduled is one of the replacements that led to an allocation.
type Rescheduled struct {
	At    time.Time
	Delay time.Duration
}

// Task is one task's.
type Task struct {
	Name   string
	Driver string
	// Pulls is its Docker image, if that is pulled at every start.
	Pulls     string
	Templates templates.Use
	// Sources are the files that templates come from, as the job has them.
	Sources []string
	// Certificates are the files of the templates that call pkiCert.
	Certificates []Certificate
}

// Certificate is where a template keeps what pkiCert gave it.
type Certificate struct {
	File string // as the job has it, relative to the task's directory
	Path string // in Vault; empty if it is computed
}

// Task returns the task of that name, or an empty one.
func (w Workload) Task(name string) Task {
	for _, t := range w.Tasks {
		if t.Name == name {
			return t
		}
	}
	return Task{}
}

// Source returns the Workload of an allocation, or an empty one.
type Source func(allocID string) Workload
