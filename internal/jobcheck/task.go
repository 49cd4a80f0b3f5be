package jobcheck

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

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
}

func (s scope) checkRestart() {
	policy := s.task.RestartPolicy
	const cost = "With the servers away nothing reschedules it, so it stays dead until they return."
	var message string
	switch {
	case *policy.Attempts == 0: // Nomad then never looks at the mode.
		message = "The task is not restarted after a crash. " + cost
	case *policy.Mode == api.RestartPolicyModeFail:
		message = fmt.Sprintf("The task fails for good on crash %d within %s. %s", *policy.Attempts+1, plaintext.Duration(*policy.Interval), cost)
	default:
		return
	}

	// Work that is meant to end may well be meant to fail.
	severity := Risk
	if s.jobIs(api.JobTypeBatch, api.JobTypeSysbatch) || s.task.Lifecycle != nil && !s.task.Lifecycle.Sidecar {
		severity = Note
	}
	s.add(RestartRunsOut, severity, message, `Set restart { mode = "delay", attempts = 3, interval = "1m" }.`)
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
			`Set its change_mode to "signal" or "noop", and let the task read the identity's file again.`)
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
				"Set CONSUL_HTTP_ADDR in the task's env to the Consul agent itself, or set stale_consul = false on its nodes.")
		}
	}
}

func (s scope) checkVaultToken() {
	vault := s.task.Vault
	switch {
	case vault == nil:
	case *vault.AllowTokenExpiration:
		s.add(AllowTokenExpiration, Risk,
			"Nomad never renews this task's Vault token, so nothing replaces it once it expires. "+
				"When Vault returns and refuses it, the task's Vault templates run out of retries and the task fails.",
			"Remove allow_token_expiration from the vault block.")
	case *vault.ChangeMode == changeModeRestart:
		s.add(VaultTokenRestart, Note,
			"If Vault is away for longer than the token lives, the task restarts once when it returns.",
			`If only templates use the token, set change_mode = "noop" in the vault block.`)
	}
}

func (s scope) checkVaultCall(call templates.Found) {
	if s.task.Vault == nil {
		s.add(VaultNoBlock, Risk,
			"The task queries Vault with no token of its own, so it cannot count on cached answers.",
			"Add vault {} to the task.")
	}
	switch {
	case call.Func == "pkiCert":
		s.add(PKICert, Risk,
			fmt.Sprintf("%s refuses a certificate past about 90%% of its life, cached or not. "+
				"The template then waits for Vault, and an agent restart leaves the task unsupervised.", call),
			`Give the certificate a ttl of ten times your longest outage, or issue it with secret in place of pkiCert.`)
	case call.Write() && !issuesCertificate(call):
		s.add(VaultWrite, Risk,
			fmt.Sprintf("%s is a write, and of writes only certificate requests are answered from the cache. "+
				"The template waits for Vault, and an agent restart leaves the task unsupervised.", call),
			"Read a stored secret instead, or let the application make the call.")
	}
}

// issuesCertificate guesses from the call what the relay learns from Vault's
// reply. Transit and SSH have sign paths too, but take no CSR.
func issuesCertificate(call templates.Found) bool {
	hasCSR := slices.ContainsFunc(call.Args, func(arg string) bool { return strings.HasPrefix(arg, "csr=") })
	path := call.String()
	return strings.Contains(path, "/issue/") || strings.Contains(path, "/sign/") && (hasCSR || strings.Contains(path, "pki"))
}

func (s scope) checkSecretBlocks() []Query {
	var queries []Query
	for _, secret := range s.task.Secrets {
		message := fmt.Sprintf("Secret block %q is read once. After a reboot Nomad 1.11 does not read it again, "+
			"and the task gets the literal text ${secret.%s...}.", secret.Name, secret.Name)
		if kind := structs.Kind(secret.Provider); kind == structs.KindVault || kind == structs.KindNomad {
			queries = append(queries, Query{Kind: kind, Query: fmt.Sprintf("secret block %q", secret.Path)})
		} else {
			message += fmt.Sprintf(" Its provider %q is a plugin, whose answers are not cached.", secret.Provider)
		}
		s.add(SecretBlock, Risk, message, "Use a template with env = true instead.")
	}
	return queries
}
