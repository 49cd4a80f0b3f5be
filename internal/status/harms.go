package status

import "github.com/nomad-holdover/holdover/nomad/structs"

// A harm is one kind of loss, in the words that an operator reads. A loss's
// subject takes the place of the %s in its message.
type harm struct {
	cause   structs.Cause
	message string
	past    string // the message once it has happened, if that differs
	remedy  string
	minor   bool
}

// AddLostAfter is the remedy for a group that has no lost_after.
const AddLostAfter = "Add disconnect.lost_after to the group; `holdover job check -fix` writes it."

const (
	longerToken = "Give the task's role in Vault a longer token_period or token_ttl."
	longerLimit = "Raise stale_limit on the node, or holdover_stale_limit if the job sets it."
	fillCache   = "Restart the task while its upstreams are up, which fills the cache. A write to Vault, such as transit, is never cached."
	giveAccess  = "Give the task its access back, or restore what was deleted. It then catches up by itself. Do not restart it before that."
	noopToken   = ` If only templates use the token, set change_mode = "noop" in the vault block.`
	optIn       = "Set stale_ok on the node, and remove holdover_stale_ok = false from the job."
)

// What an outage costs a task that keeps running.
var (
	leaseEnds = &harm{cause: structs.CauseLease, message: "the lease of %s ends", past: "the lease of %s has ended",
		remedy: "Give the secret's role in Vault a longer TTL, or use a static role."}
	leaseEndsWithToken = &harm{cause: structs.CauseLease, message: "the lease of %s ends with the task's Vault token",
		past: "the lease of %s has ended with the task's Vault token", remedy: longerToken}
	certificateEnds = &harm{cause: structs.CauseCertificate, message: "the certificate of %s expires", past: "the certificate of %s has expired",
		remedy: "Ask for a longer ttl, and raise max_ttl in the PKI role to allow it."}

	tokenTakesLeases = &harm{cause: structs.CauseToken, message: "its Vault token expires, and Vault revokes the task's leases with it",
		past: "its Vault token has expired, and the task's leases with it", remedy: longerToken}
	tokenInUseEnds = &harm{cause: structs.CauseToken, message: "the Vault token that its process uses expires",
		past: "the Vault token that its process uses has expired", remedy: longerToken}
	tokenRestarts = &harm{cause: structs.CauseToken, minor: true, message: "its Vault token expires, so it restarts once when Vault is back",
		past: "its Vault token has expired, so it restarts once when Vault is back", remedy: longerToken + noopToken}
	tokenStaysDead = &harm{cause: structs.CauseToken, minor: true, message: "its VAULT_TOKEN expires, and this Nomad cannot replace it; its templates recover",
		past: "its VAULT_TOKEN has expired, and this Nomad cannot replace it; its templates recover", remedy: longerToken + noopToken}

	limitPasses = &harm{cause: structs.CauseStaleLimit, remedy: longerLimit,
		message: "its answers pass the stale limit; that does not stop it, but it could not start again after a reboot",
		past:    "its answers are past the stale limit; that does not stop it, but it could not start again after a reboot"}
	limitFails = &harm{cause: structs.CauseStaleLimit, remedy: longerLimit,
		message: "its answers pass the stale limit, and it then fails, since exit_on_retry_failure is set",
		past:    "its answers are past the stale limit, and it is about to fail, since exit_on_retry_failure is set"}

	neverKept = &harm{cause: structs.CauseLostAfter, message: "disconnect.lost_after is not set, so the servers stop it when the node returns",
		remedy: AddLostAfter}
	givenUp = &harm{cause: structs.CauseLostAfter, message: "disconnect.lost_after is %s, after which the servers stop it when the node returns",
		past: "disconnect.lost_after of %s has passed, so the servers stop it when the node returns", remedy: "Raise disconnect.lost_after in the group."}
	stopsItself = &harm{cause: structs.CauseStopAfter, message: "disconnect.stop_on_client_after is %s, after which the node stops it",
		remedy: "Unless that is the intent, replace stop_on_client_after with lost_after."}

	retriesRunOut = &harm{cause: structs.CauseUnprotected, message: "it is not protected, so it fails when Nomad's retries run out", remedy: optIn}
	notRelayed    = &harm{cause: structs.CauseUnprotected, message: "stale_%s is off, so it fails when Nomad's retries run out",
		remedy: "Remove stale_consul = false or stale_vault = false from the node's configuration."}

	firstRenderWaits = &harm{cause: structs.CauseNotCached, message: "it has not started yet, and cannot start until this upstream is back",
		remedy: "Let deployments finish before an outage that you can plan."}
	gapInCache  = &harm{cause: structs.CauseNotCached, message: "it could not start again, since nothing is cached for %s", remedy: fillCache}
	gapOfDenial = &harm{cause: structs.CauseNotCached, message: "it could not start again, since it is denied access and nothing is cached for %s", remedy: giveAccess}
)

// What keeps a task from starting after a power cut.
var (
	bootUnprotected = &harm{cause: structs.CauseUnprotected, message: "it is not protected, so it gets nothing from the cache", remedy: optIn}
	bootDenied      = &harm{cause: structs.CauseNotCached, message: "it is denied access to something that it needs", remedy: giveAccess}
	bootExpired     = &harm{cause: structs.CauseStaleLimit, message: "its answers are past the stale limit", remedy: longerLimit}
	bootUncached    = &harm{cause: structs.CauseNotCached, message: "nothing is cached for %s", remedy: fillCache}
	bootBlocked     = &harm{cause: structs.CauseNotCached, message: "one of its templates has no usable answer in the cache", remedy: fillCache}
	bootVolatile    = &harm{cause: structs.CauseNotCached, message: "the cache does not reach the disk, so a reboot may empty it", remedy: NotDurable.remedy}
	bootWithheld    = &harm{cause: structs.CauseReboot, message: "it would wait for the servers, since %s",
		remedy: "Set stale_reboot, and let the node reach the servers once before the outage."}
	bootTooLate = &harm{cause: structs.CauseStaleLimit, message: "the node's stale limit passes, after which a reboot would leave it waiting for the servers", remedy: longerLimit}
	bootCSI     = &harm{cause: structs.CauseCSIVolume, message: "only the servers can grant its CSI volume", remedy: "Use a host volume."}
	bootPulls   = &harm{cause: structs.CauseImagePull, message: "Nomad pulls %s at every start", remedy: imagePulled.remedy}
	bootOldCNI  = &harm{cause: structs.CauseCNI, message: "it would have no network, with CNI plugins of version %s", remedy: cniTooOld.remedy}
)
