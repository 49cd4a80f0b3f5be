package nomadconfig

import (
	"cmp"
	"math"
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

// window adds up the attempts and the pauses between them, which double up to max_backoff.
// It is zero when the attempts never run out.
func (r retryBlock) window() time.Duration {
	retry := r.resolve()
	attempts, pause, ceiling := retry.Attempts, float64(retry.Backoff), float64(retry.MaxBackoff)
	if attempts == 0 {
		return 0
	}
	if ceiling <= 0 {
		ceiling = math.MaxInt64
	}
	total := (float64(attempts) + 1) * float64(failedAttempt)
	for ; attempts > 0 && pause > 0 && pause < ceiling; attempts-- {
		total += pause
		pause *= 2
	}
	total += float64(attempts) * min(pause, ceiling)
	if total >= math.MaxInt64 {
		return 0 // centuries
	}
	return time.Duration(total)
}
