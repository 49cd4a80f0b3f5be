// Package claims reads the claims of Nomad's JWTs without verifying them.
// Anyone can write such claims, so they prove nothing by themselves.
package claims

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"time"
)

// Claims are the ones that Holdover uses.
type Claims struct {
	AllocID  string `json:"nomad_allocation_id"`
	Task     string `json:"nomad_task"`
	Service  string `json:"nomad_service"`
	IssuedAt int64  `json:"iat"`
	Expires  int64  `json:"exp"` // zero: never
}

// Read returns zero Claims for anything that is not a JWT.
func Read(jwt string) (c Claims) {
	if parts := strings.SplitN(jwt, ".", 4); len(parts) == 3 {
		payload, _ := base64.RawURLEncoding.DecodeString(parts[1])
		_ = json.Unmarshal(payload, &c)
	}
	return c
}

// Expired goes by this machine's wall clock.
func (c Claims) Expired() bool { return c.Expires != 0 && c.Expires <= time.Now().Unix() }

// Lifetime is zero for a JWT that never expires.
func (c Claims) Lifetime() time.Duration {
	if c.Expires == 0 {
		return 0
	}
	return time.Duration(c.Expires-c.IssuedAt) * time.Second
}
