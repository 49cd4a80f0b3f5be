package jobcheck

import (
	"fmt"
	"strings"

	"github.com/nomad-holdover/holdover/internal/templates"
)

func (s scope) checkVaultToken() {
	vault := s.task.Vault
	switch {
	case vault == nil:
	case *vault.AllowTokenExpiration:
		severity, cost := Note, "keeps running on its last render, is shown as denied, and gets no new secrets."
		if p := s.policy(); p.Exit || !p.StaleOK {
			severity, cost = Risk, "fails when its Vault templates run out of retries, since its meta lets errors through."
		}
		s.add(AllowTokenExpiration, severity,
			"Nomad never renews this task's Vault token, so nothing replaces it once it expires. When Vault refuses the token, the task "+cost,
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
	case call.Func == "pkiCert" || call.Write() && issuesCertificate(call):
		s.checkCertificate(call)
	case call.Write():
		s.add(VaultWrite, Risk,
			fmt.Sprintf("%s is a write, and of writes only certificate requests are answered from the cache. "+
				"The task keeps running on its last render, but its template waits for Vault, so it could not start again after a reboot.", call),
			"Read a stored secret instead, or let the application make the call.")
	}
}

// issuesCertificate guesses from the call what the relay learns from Vault's
// reply. Transit and SSH have sign paths too, but take no CSR.
func issuesCertificate(call templates.Found) bool {
	_, hasCSR := call.Sends("csr")
	path := call.String()
	return strings.Contains(path, "/issue/") || strings.Contains(path, "/sign/") && (hasCSR || strings.Contains(path, "pki"))
}
