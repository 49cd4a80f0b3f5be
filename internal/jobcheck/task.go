package jobcheck

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/internal/plaintext"
	"github.com/nomad-holdover/holdover/internal/templates"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const changeModeRestart = "restart"

func (s scope) checkTask() {
	queries := []Query{}
	var calls []templates.Found
	unread := false
	for _, template := range s.task.Templates {
		unread = unread || *template.EmbeddedTmpl == ""
		templateCalls, templateQueries := s.checkTemplate(template)
		calls = append(calls, templateCalls...)
		queries = append(queries, templateQueries...)
	}
	queries = append(queries, s.checkSecretBlocks()...)
	s.report.Tasks = append(s.report.Tasks, Task{Group: *s.group.Name, Task: s.task.Name, Queries: queries})

	if len(queries) > 0 || unread || s.task.Vault != nil {
		s.checkPolicy()
	}
	s.checkRestart()
	s.checkServices(s.task.Services)
	s.checkImage(s.task.Driver, s.task.Config, "the task's config", s.env())
	s.checkArtifacts()
	s.checkIdentities()
	s.checkConnectNative()
	s.checkVaultToken()
	for _, call := range calls {
		switch call.Kind {
		case structs.KindConsul:
			s.checkConsulIdentity()
		case structs.KindVault:
			s.checkVaultCall(call)
		}
	}
	s.checkLeases(calls, queries)
}

func (s scope) checkIdentities() {
	for _, identity := range append([]*api.WorkloadIdentity{s.task.Identity}, s.task.Identities...) {
		// An identity with no TTL is never renewed.
		if identity == nil || identity.ChangeMode != changeModeRestart || identity.TTL == 0 {
			continue
		}
		s.add(IdentityRestart, Risk,
			fmt.Sprintf("Identity %q (ttl %s) restarts the task when the servers return and renew it. "+
				"If the task is already restarting then, it fails.", cmp.Or(identity.Name, "default"), plaintext.Duration(identity.TTL)),
			`Set change_mode = "noop" in that identity block, and let the task read the identity's file again.`)
	}
}

func (s scope) checkConsulIdentity() {
	block := cmp.Or(s.task.Consul, s.group.Consul)
	name := "consul_" + cmp.Or(value(block).Cluster, "default")
	if slices.ContainsFunc(s.task.Identities, func(id *api.WorkloadIdentity) bool { return id != nil && id.Name == name }) {
		return
	}

	fix := "Add consul {} to the task, and set consul.task_identity on the servers."
	if block != nil {
		// The servers add the implied identity at registration, if they have one.
		if !s.job.registered {
			return
		}
		fix = "The job has a consul block, but the servers gave it no identity. Set consul.task_identity on them, and run the job again."
	}
	s.add(ConsulNoIdentity, Risk,
		"Its Consul queries carry no identity, so their answers belong to the node and follow the node's settings. "+
			"After an agent restart in an outage, any new task with templates leaves this one waiting and unsupervised.",
		fix)
}

func (s scope) checkConnectNative() {
	if len(s.group.Networks) > 0 && cmp.Or(value(s.group.Networks[0]).Mode, "host") != "host" {
		return
	}
	if _, own := s.task.Env["CONSUL_HTTP_ADDR"]; own {
		return
	}
	for _, service := range s.group.Services {
		if service.Connect == nil || !service.Connect.Native {
			continue
		}
		// Nomad infers the task only in a group of one.
		if service.TaskName == s.task.Name || service.TaskName == "" && len(s.group.Tasks) == 1 {
			s.add(ConnectNativeHost, Risk,
				"Nomad gives this Connect-native task the relay's address for Consul. "+
					"It loses Consul during each agent restart, and for good if Holdover is removed while it runs.",
				"Set CONSUL_HTTP_ADDR in the task's env to the Consul agent itself. "+
					"If its nodes have stale_consul off, pass -ignore="+string(ConnectNativeHost)+".")
		}
	}
}

func (s scope) checkSecretBlocks() []Query {
	var queries []Query
	for _, secret := range s.task.Secrets {
		if kind := structs.Kind(secret.Provider); kind == structs.KindVault || kind == structs.KindNomad {
			queries = append(queries, Query{Kind: kind, Query: fmt.Sprintf("secret block %q", secret.Path)})
			continue
		}
		s.add(SecretBlock, Risk, fmt.Sprintf("Secret block %q uses the plugin %q, whose answers are not cached. "+
			"After an agent restart, Nomad before 2.0.5 restarts the task with the literal text ${secret.%s...}.", secret.Name, secret.Provider, secret.Name),
			"Use the nomad or vault provider, or a template with env = true.")
	}
	return queries
}
