//go:build full

package soak

import (
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/tally"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const vaultRole = "nomad-workloads"

var (
	lostPolicy = faultType{name: "lost policy", denies: true, begin: func(s *soak, f *fault) {
		switch f.kind {
		case structs.KindNomad:
			f.undo = s.deleteJobPolicies()
		case structs.KindConsul:
			must.NoError(s.t, s.Consul.SetTaskRules(s.ctx, cluster.ConsulTaskRules+`key "app" { policy = "deny" }`))
			f.undo = func() { must.NoError(s.t, s.Consul.SetTaskRules(s.ctx, cluster.ConsulTaskRules)) }
		case structs.KindVault:
			must.NoError(s.t, s.Vault.SetTaskRules(s.ctx, cluster.VaultTaskRules+`path "kv1/app" { capabilities = ["deny"] }`))
			f.undo = func() { must.NoError(s.t, s.Vault.SetTaskRules(s.ctx, cluster.VaultTaskRules)) }
		}
	}}
	deletedSecret = faultType{name: "deleted secret", denies: true, locksOut: true, begin: func(s *soak, f *fault) {
		must.NoError(s.t, s.Vault.Delete(s.ctx, "kv1/app"))
		f.undo = func() { s.write(structs.KindVault) }
	}}
	// Without its role, a token can be neither renewed nor replaced.
	lostRole = faultType{name: "lost role", denies: true, begin: func(s *soak, f *fault) {
		must.NoError(s.t, s.Vault.Delete(s.ctx, "auth/jwt-nomad/role/"+vaultRole))
		f.undo = func() {
			must.NoError(s.t, s.Vault.PutRole(s.ctx, cluster.VaultRole{Name: vaultRole, Period: tokenPeriod}))
		}
	}}
)

// deleteJobPolicies returns a way to put them back. Deploying a job puts its own back too.
func (s *soak) deleteJobPolicies() (undo func()) {
	var deleted []*api.ACLPolicy
	policies := func() *api.ACLPolicies { return s.API().ACLPolicies() }
	for _, j := range s.jobs {
		for _, n := range j.nodes {
			var policy *api.ACLPolicy
			s.persist(func() (err error) {
				policy, _, err = policies().Info(j.idOn(n), nil)
				return err
			})
			s.persist(func() error {
				_, err := policies().Delete(policy.Name, nil)
				return err
			})
			deleted = append(deleted, policy)
		}
	}
	return func() {
		for _, policy := range deleted {
			s.persist(func() error {
				_, err := policies().Upsert(policy, nil)
				return err
			})
		}
	}
}

// revokeTokens revokes the Vault tokens of every task, or of one job's.
func (s *soak) revokeTokens(step step) {
	s.unlock(structs.KindVault)
	readers := slices.DeleteFunc(slices.Clone(s.jobs), func(j *job) bool { return !slices.Contains(j.reads, structs.KindVault) })
	all, job := step.pick/len(readers)%3 == 0, pickFrom(readers, step)
	for _, t := range s.tasks {
		if token := t.tokenFile(); !t.gone && token != "" && (all || t.job == job) {
			s.logf("revoke the token of %s", t)
			must.NoError(s.t, s.Vault.RevokeToken(s.ctx, token))
			t.denied = time.Now()
		}
	}
}

func (s *soak) noteDenials(t *task) {
	for _, kind := range t.job.reads {
		if f := s.faults[kind]; f != nil && f.denies {
			t.denied = time.Now()
		}
	}
}

// checkDenial demands that a secret which Vault refuses does not pass for fresh. A
// watch of Nomad or Consul learns of a refusal only when it ends.
func (s *soak) checkDenial(t *task, shown structs.Task, asked time.Time) {
	// Within a period, Nomad has tried to renew a token that was revoked.
	if shown.State == structs.StateFresh && t.Alive() && asked.Sub(t.denied) > tokenPeriod {
		t.denied = time.Time{}
	}
	f := s.faults[structs.KindVault]
	if f == nil || !f.denies || f.name == lostRole.name || !slices.Contains(t.job.reads, structs.KindVault) || !t.Alive() {
		return
	}
	switch lasted := min(asked.Sub(f.since), asked.Sub(t.node.since)); {
	case shown.State == structs.StateDenied:
		s.judged(tally.Denials, t)
	case shown.State == structs.StateFresh && lasted > prompt:
		s.broken(t, "is fresh despite a %s: for %s", f.name, lasted)
	}
}
