package vault

import (
	"context"
	"net/http"
	"time"

	"github.com/nomad-holdover/holdover/internal/relay/vault/tokens"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
	"github.com/nomad-holdover/holdover/internal/wait"
)

// placeholder is how a login steps aside, since any error would fail its task. Nomad before
// 2.0.5 renews a new token before it gives it to the task. When that is refused it logs in
// again, at the back of its queue. The value is always the same, because Nomad stores it,
// and renews it again after a restart.
const placeholder = "holdover-has-no-token-yet"

// placeholderPause keeps Nomad from spinning, since it logs in again at once.
const placeholderPause = 500 * time.Millisecond

func placeholderReply() *httplink.Reply {
	return tokenReply(tokens.Grant{Value: placeholder, Renewable: true, Granted: tokens.LocalLease})
}

func refusePlaceholder(ctx context.Context) *httplink.Reply {
	wait.For(ctx, placeholderPause)
	return ownError(http.StatusForbidden, "holdover: token not found; the task waits for Vault, see `holdover status`")
}
