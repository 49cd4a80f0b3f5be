package nomadconfig

import (
	"cmp"
	"time"

	"github.com/nomad-holdover/holdover/internal/policy"
)

// retryBlock is client.template.vault_retry, consul_retry or nomad_retry.
type retryBlock struct {
	attempts            *int
	backoff, maxBackoff *time.Duration
}

func (r *retryBlock) decode(d *decoder, template block, name string) {
	for _, b := range d.blocks(template, name) {
		d.integer(b, "attempts", &r.attempts)
		d.duration(b, "backoff", &r.backoff)
		d.duration(b, "max_backoff", &r.maxBackoff)
	}
}

func (r retryBlock) resolve() policy.Retry {
	stock := policy.DefaultRetry
	return policy.Retry{
		Attempts: max(valueOr(r.attempts, stock.Attempts), 0),
		Backoff:  valueOr(r.backoff, stock.Backoff), MaxBackoff: valueOr(r.maxBackoff, stock.MaxBackoff),
	}
}

func (r retryBlock) over(earlier retryBlock) retryBlock {
	return retryBlock{
		attempts:   cmp.Or(r.attempts, earlier.attempts),
		backoff:    cmp.Or(r.backoff, earlier.backoff),
		maxBackoff: cmp.Or(r.maxBackoff, earlier.maxBackoff),
	}
}

// failedAttempt is how long one attempt takes to fail, since Vault's client
// tries three times by itself.
const failedAttempt = 3600 * time.Millisecond

// window is how long Vault's attempts last. It is zero when they never run out.
func (r retryBlock) window() time.Duration {
	window, _ := r.resolve().Window(failedAttempt)
	return window
}
