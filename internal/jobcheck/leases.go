package jobcheck

import (
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/nomad-holdover/holdover/internal/plaintext"
	"github.com/nomad-holdover/holdover/internal/templates"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// certificateMargin is how many outages a certificate must last: it is replaced
// at about 90% of its life, and an outage may begin just before that.
const certificateMargin = 10

func (s scope) checkCertificate(call templates.Found) {
	needed := certificateMargin * s.outage
	text, _ := call.Sends("ttl")
	ttl, known := vaultDuration(text)
	fix := fmt.Sprintf(`Give the call "ttl=%s", in place of any ttl or not_after, and allow that in the role's max_ttl.`, plaintext.Duration(needed))
	switch {
	case known && ttl >= needed:
	case call.Func == "pkiCert":
		s.add(PKICert, Risk,
			fmt.Sprintf("%s refuses a certificate past about 90%% of its life, cached or not. "+
				"The template then waits for Vault, and the task keeps running on a certificate that soon expires.", call), fix)
	case known:
		s.add(LeasedSecret, Risk,
			fmt.Sprintf("The certificate from %s lives for %s, and a tenth of that may be left when an outage of %s begins.",
				call, plaintext.Duration(ttl), plaintext.Duration(s.outage)), fix)
	}
}

// vaultDuration reads a length as Vault does: seconds, days, or Go's form. Zero
// leaves it to the role.
func vaultDuration(text string) (_ time.Duration, known bool) {
	if _, err := strconv.Atoi(text); err == nil {
		text += "s"
	}
	d, err := plaintext.ParseDuration(text)
	return d, err == nil && d > 0
}

var (
	// leasedPath matches where Vault's engines hand out credentials that end.
	leasedPath = regexp.MustCompile(`/(creds|sts)/[^/]*$|/(roleset|static-account|impersonated-account)/[^/]+/(key|token)$`)
	// storedPath matches the usual mounts of the KV engine, where any name may follow.
	storedPath = regexp.MustCompile(`^/?(kv[^/]*|secrets?|cubbyhole)/|/data/`)

	quoted       = regexp.MustCompile("\"[^\"]*\"|`[^`]*`")
	resolvedRead = regexp.MustCompile(`^vault\.read\((.*)\)$`)
)

func leased(path string) bool { return leasedPath.MatchString(path) && !storedPath.MatchString(path) }

// checkLeases goes by paths, since only Vault knows which engine is behind one.
func (s scope) checkLeases(calls []templates.Found, queries []Query) {
	warn := func(what string) {
		s.add(LeasedSecret, Risk,
			fmt.Sprintf("%s has a lease, which only Vault can renew. What is left of it, or of the task's token, is all the outage "+
				"that the credential lasts. The task runs on after that, with a credential that Vault revokes.", what),
			fmt.Sprintf("Read a stored secret instead. If the lease and the token always have %s left, pass -ignore=%s.",
				plaintext.Duration(s.outage), LeasedSecret))
	}
	computed := false
	for _, call := range calls {
		if call.Func != "secret" || call.Write() {
			continue
		}
		// A computed path mostly shows its engine too: printf "database/creds/%s".
		for _, piece := range quoted.FindAllString(call.String(), -1) {
			if leased(piece[1 : len(piece)-1]) {
				warn(call.String())
				computed = computed || call.Computed
			}
		}
	}
	for _, query := range queries {
		if read := resolvedRead.FindStringSubmatch(query.Query); read != nil && !computed && leased(read[1]) {
			warn(fmt.Sprintf("secret %q", read[1]))
		}
	}
	for _, secret := range s.task.Secrets {
		if structs.Kind(secret.Provider) == structs.KindVault && leased(secret.Path) {
			warn(fmt.Sprintf("Secret block %q", secret.Name))
		}
	}
}
