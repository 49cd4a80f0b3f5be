package gate

import "errors"

// Value is what an operator gives for an override: the Text of a Consul key, or
// Items to lay over those of a variable or a secret.
type Value struct {
	Text  *string
	Items map[string]string
}

// The refusals that all relays have for an override.
var (
	ErrNotOverridable = errors.New("only a Nomad variable, a Consul key, or a KV secret of Vault can be overridden")
	ErrNeedsItems     = errors.New("it has named items, so give name=value or name=-")
)
