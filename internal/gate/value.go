package gate

import "errors"

// Value is what an operator gives for an override: the Text of a Consul key, or
// Items to lay over those of a variable or a secret.
type Value struct {
	Text  *string
	Items map[string]string
}

// LayOver sets a value's items among those of an answer. It reports whether the answer
// had items and lacked one of these, which is what a mistyped name looks like.
func LayOver[T any](items map[string]T, value Value, encode func(string) T) (added bool) {
	had := len(items)
	for name, text := range value.Items {
		items[name] = encode(text)
	}
	return had > 0 && len(items) > had
}

// The refusals that all relays have for an override.
var (
	ErrNotOverridable = errors.New("only a Nomad variable, a Consul key, or a KV secret of Vault can be overridden")
	ErrNeedsItems     = errors.New("it has named items, so give name=value or name=-")
)
