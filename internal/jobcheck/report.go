// Package jobcheck says, before an outage, what a job would lose in one and
// how to prevent it.
//
// A [Loader] reads a job from a file or from the servers, and [Check] turns it
// into a [Report]. Only [Loader.Fix] writes anything. The
// check assumes nodes with stale_ok = true, since it sees
// only the job. It asks nothing of Consul or Vault, and templates cannot use
// it to read, write or run anything on this machine.
package jobcheck

import (
	"slices"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

// Report is the result for one job, and the JSON of `holdover job check`.
type Report struct {
	JobID         string
	Namespace     string
	File          string `json:",omitempty"` // absent unless the job came from one
	OutageSeconds int64  // the length that was judged by
	Tasks         []Task
	Findings      []Finding // risks first, then in the job's order
	Fixed         []string  `json:",omitempty"` // the groups to which -fix has added a lost_after
}

// Task is what one task asks of its upstreams.
type Task struct {
	Group   string
	Task    string
	Queries []Query
}

// Query is one thing that a task asks of an upstream.
type Query struct {
	Kind     structs.Kind
	Query    string
	Template string `json:",omitempty"` // its destination; absent for a secret block

	// Computed marks a query whose arguments are known only when it runs.
	Computed bool `json:",omitempty"`
	// Resolved marks what a computed query comes to in the template's first
	// pass. Query then has the name that Nomad's task events use.
	Resolved bool `json:",omitempty"`
}

// Finding is one way in which an outage would affect the job.
type Finding struct {
	Code     Code
	Severity Severity
	Group    string `json:",omitempty"` // absent when it concerns the job
	Task     string `json:",omitempty"` // absent when it concerns the job or group
	Message  string // what an outage would cost
	Fix      string
}

// Severity says whether a finding should fail a pipeline.
type Severity string

// The severities.
const (
	Risk Severity = "risk" // a task could stop, fail or go unsupervised
	Note Severity = "note" // worth knowing, or could not be checked
)

// Code names a kind of finding. Codes are never renamed.
type Code string

// The codes, which website/job-check.md explains.
const (
	NoLostAfter          Code = "no-lost-after"
	StopOnClientAfter    Code = "stop-on-client-after"
	Replaced             Code = "replaced"
	RestartRunsOut       Code = "restart-runs-out"
	ConsulNoIdentity     Code = "consul-no-identity"
	ConnectNativeHost    Code = "connect-native-host"
	PKICert              Code = "pki-cert"
	VaultWrite           Code = "vault-write"
	VaultNoBlock         Code = "vault-no-block"
	VaultTokenRestart    Code = "vault-token-restart"
	AllowTokenExpiration Code = "allow-token-expiration"
	SecretBlock          Code = "secret-block"
	IdentityRestart      Code = "identity-restart"
	BadMeta              Code = "bad-meta"
	OptedOut             Code = "opted-out"
	ExitOnRetryFailure   Code = "exit-on-retry-failure"
	TemplateInvalid      Code = "template-invalid"
	TemplateSource       Code = "template-source"
	ShortLostAfter       Code = "short-lost-after"
	ShortStaleLimit      Code = "short-stale-limit"
	RestartSlow          Code = "restart-slow"
	CheckRestart         Code = "check-restart"
	ImagePulled          Code = "image-pulled"
	Artifact             Code = "artifact"
	LeasedSecret         Code = "leased-secret"
	CSIVolume            Code = "csi-volume"
	Periodic             Code = "periodic"
	FixedAddress         Code = "fixed-address"
)

// Codes returns every code.
func Codes() []Code {
	return []Code{
		NoLostAfter, StopOnClientAfter, Replaced, RestartRunsOut, ConsulNoIdentity, ConnectNativeHost,
		PKICert, VaultWrite, VaultNoBlock, VaultTokenRestart, AllowTokenExpiration, SecretBlock,
		IdentityRestart, BadMeta, OptedOut, ExitOnRetryFailure, TemplateInvalid, TemplateSource,
		ShortLostAfter, ShortStaleLimit, RestartSlow, CheckRestart, ImagePulled, Artifact, LeasedSecret, CSIVolume, Periodic, FixedAddress,
	}
}

// Count returns the number of findings of one severity.
func (r *Report) Count(severity Severity) int {
	n := 0
	for _, finding := range r.Findings {
		if finding.Severity == severity {
			n++
		}
	}
	return n
}

// Ignore drops the findings with these codes, for risks that were chosen.
func (r *Report) Ignore(codes ...Code) {
	r.Findings = slices.DeleteFunc(r.Findings, func(f Finding) bool { return slices.Contains(codes, f.Code) })
}
