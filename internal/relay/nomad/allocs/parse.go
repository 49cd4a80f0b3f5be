package allocs

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/templates"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/internal/workload"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// This file and progress.go know the shape of an allocation's body.

func groupOf(alloc rpcwire.Value) rpcwire.Value {
	name := alloc.Get("TaskGroup").Text()
	for group := range alloc.Get("Job", "TaskGroups").Items() {
		if group.Get("Name").Text() == name {
			return group
		}
	}
	return nil
}

func readAlloc(alloc rpcwire.Value) *allocrunner.Alloc {
	group := groupOf(alloc)
	a := &allocrunner.Alloc{
		ID:          alloc.Get("ID").Text(),
		Namespace:   alloc.Get("Namespace").Text(),
		JobID:       alloc.Get("JobID").Text(),
		Group:       alloc.Get("TaskGroup").Text(),
		ModifyIndex: alloc.Get("AllocModifyIndex").Uint(),
		Stopping:    alloc.Get("DesiredStatus").Text() != "run",
		// The second of each is the name that Nomad 1.9 still accepts.
		LostAfter: time.Duration(cmp.Or(group.Get("Disconnect", "LostAfter").Uint(), group.Get("MaxClientDisconnect").Uint())),
		StopAfter: time.Duration(cmp.Or(group.Get("Disconnect", "StopOnClientAfter").Uint(), group.Get("StopAfterClientDisconnect").Uint())),
	}
	a.ConsulLogins = consulLogins(group)
	for task := range group.Get("Tasks").Items() {
		name := task.Get("Name").Text()
		t := allocrunner.Task{Name: name, Meta: readMeta(alloc.Get("Job"), group, task), Progress: readProgress(alloc.Get("TaskStates", name))}
		t.Poststop = task.Get("Lifecycle", "Hook").Text() == "poststop"
		for template := range task.Get("Templates").Items() {
			addTemplate(&t.Templates, template)
		}
		addSecretBlocks(&t.Templates, task)
		if vault := task.Get("Vault"); !vault.Absent() {
			t.Vault = &allocrunner.Vault{
				Cluster:              cmp.Or(vault.Get("Cluster").Text(), "default"),
				AllowTokenExpiration: vault.Get("AllowTokenExpiration").Bool(),
				Role:                 vault.Get("Role").Text(),
				Namespace:            vault.Get("Namespace").Text(),
				ChangeMode:           vault.Get("ChangeMode").Text(),
				GivesToken:           vault.Get("Env").Bool() || !vault.Get("DisableFile").Bool(),
			}
		}
		if token := alloc.Get(identities, name).Text(); token != "" {
			t.Credentials = append(t.Credentials, allocrunner.NewCredential(structs.KindNomad, token))
		}
		a.Tasks = append(a.Tasks, t)
	}
	return a
}

func consulLogins(group rpcwire.Value) (clusters []string) {
	for _, block := range slices.AppendSeq([]rpcwire.Value{group}, group.Get("Tasks").Items()) {
		for identity := range block.Get("Identities").Items() {
			if cluster, ok := strings.CutPrefix(identity.Get("Name").Text(), "consul_"); ok {
				clusters = append(clusters, cluster)
			}
		}
		for service := range block.Get("Services").Items() {
			if !service.Get("Identity").Absent() {
				clusters = append(clusters, cmp.Or(service.Get("Cluster").Text(), "default"))
			}
		}
	}
	slices.Sort(clusters)
	return slices.Compact(clusters)
}

// readMeta takes the overrides from blocks, outermost first.
func readMeta(blocks ...rpcwire.Value) map[string]string {
	meta := map[string]string{}
	for _, block := range blocks {
		for _, key := range policy.MetaKeys {
			if value := block.Get("Meta", key); value != nil {
				meta[key] = value.Text()
			}
		}
	}
	return meta
}

// Nomad's types of workload.
const (
	WorkloadTask    = 0
	WorkloadService = 1
)

// Identities lists what the client asks for when it restores an allocation.
func Identities(alloc rpcwire.Value) (wanted []rpcwire.Value) {
	add := func(workloadType uint64, workload, identity rpcwire.Value) {
		if !identity.Absent() {
			wanted = append(wanted, rpcwire.Map{
				"AllocID":            alloc.Get("ID"),
				"WorkloadType":       rpcwire.Uint(workloadType),
				"WorkloadIdentifier": workload.Get("Name"),
				"IdentityName":       identity.Get("Name"),
			}.Value())
		}
	}
	group := groupOf(alloc)
	services := slices.Collect(group.Get("Services").Items())
	for task := range group.Get("Tasks").Items() {
		services = slices.AppendSeq(services, task.Get("Services").Items())
		for identity := range task.Get("Identities").Items() {
			add(WorkloadTask, task, identity)
		}
	}
	for _, service := range services {
		add(WorkloadService, service, service.Get("Identity"))
	}
	return wanted
}

func addTemplate(use *templates.Use, template rpcwire.Value) {
	use.AddTemplate(templates.Template{
		Text: template.Get("EmbeddedTmpl").Text(), LeftDelim: template.Get("LeftDelim").Text(), RightDelim: template.Get("RightDelim").Text(),
		ChangeMode: template.Get("ChangeMode").Text(), Once: template.Get("Once").Bool(),
	})
}

func readWorkload(alloc rpcwire.Value) (w workload.Workload) {
	group := groupOf(alloc)
	for network := range group.Get("Networks").Items() {
		mode := network.Get("Mode").Text()
		w.Bridge = w.Bridge || mode == "bridge" || strings.HasPrefix(mode, "cni/")
	}
	w.Reschedule = readReschedule(alloc, group)
	w.Identified = alloc.Get(identities) != nil
	for _, block := range slices.AppendSeq([]rpcwire.Value{group}, group.Get("Tasks").Items()) {
		for service := range block.Get("Services").Items() {
			w.Mesh = w.Mesh || !service.Get("Connect").Absent()
		}
	}
	for _, volume := range group.Get("Volumes").Fields() {
		w.CSI = w.CSI || volume.Get("Type").Text() == "csi"
	}
	w.System = alloc.Get("Job", "Type").Text() == "system"
	if strings.HasPrefix(alloc.Get("Job", "Type").Text(), "sys") {
		w.Attributes = boundAttributes(slices.AppendSeq([]rpcwire.Value{alloc.Get("Job"), group}, group.Get("Tasks").Items()))
	}
	for task := range group.Get("Tasks").Items() {
		w.Tasks = append(w.Tasks, readTask(task))
	}
	return w
}

// readReschedule gives system jobs, which have no such block, the defaults of
// service and batch jobs.
func readReschedule(alloc, group rpcwire.Value) workload.Reschedule {
	switch alloc.Get("Job", "Type").Text() {
	case "system":
		return workload.Reschedule{Unlimited: true, Delay: 30 * time.Second, Function: "exponential", MaxDelay: time.Hour}
	case "sysbatch":
		return workload.Reschedule{Attempts: 1, Interval: 24 * time.Hour, Delay: 5 * time.Second}
	}
	block := group.Get("ReschedulePolicy")
	r := workload.Reschedule{
		Attempts: int(block.Get("Attempts").Uint()), Unlimited: block.Get("Unlimited").Bool(), Function: block.Get("DelayFunction").Text(),
		Interval: time.Duration(block.Get("Interval").Uint()),
		Delay:    time.Duration(block.Get("Delay").Uint()), MaxDelay: time.Duration(block.Get("MaxDelay").Uint()),
	}
	for event := range alloc.Get("RescheduleTracker", "Events").Items() {
		r.Past = append(r.Past, workload.Rescheduled{At: time.Unix(0, int64(event.Get("RescheduleTime").Uint())), Delay: time.Duration(event.Get("Delay").Uint())})
	}
	return r
}

// boundAttributes finds the constraints that the servers add for vault and
// consul blocks too, since they write those into the job.
func boundAttributes(blocks []rpcwire.Value) (kinds []structs.Kind) {
	for _, block := range blocks {
		for constraint := range block.Get("Constraints").Items() {
			target := strings.Replace(constraint.Get("LTarget").Text(), "unique.", "", 1)
			for _, kind := range []structs.Kind{structs.KindVault, structs.KindConsul} {
				if strings.HasPrefix(target, "${attr."+string(kind)+".") {
					kinds = append(kinds, kind)
				}
			}
		}
	}
	return kinds
}

func readTask(task rpcwire.Value) workload.Task {
	t := workload.Task{Name: task.Get("Name").Text(), Driver: task.Get("Driver").Text()}
	config := task.Get("Config")
	if image := config.Get("image").Text(); t.Driver == workload.Docker && config.Get("load").Text() == "" &&
		workload.AlwaysPulled(image, config.Get("force_pull").Bool()) {
		t.Pulls = image
	}
	for template := range task.Get("Templates").Items() {
		before := len(t.Templates.Calls)
		addTemplate(&t.Templates, template)
		if source := template.Get("SourcePath").Text(); source != "" {
			t.Sources = append(t.Sources, source)
		}
		for _, call := range t.Templates.Calls[before:] {
			if call.IsPKICert() {
				t.Certificates = append(t.Certificates, workload.Certificate{File: template.Get("DestPath").Text(), Path: call.Arg})
			}
		}
	}
	addSecretBlocks(&t.Templates, task)
	return t
}
