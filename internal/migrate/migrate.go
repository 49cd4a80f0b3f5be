// Package migrate brings the records that an earlier release stored into today's
// form, once, before anything else reads them. No other package knows the old forms.
// The file around the records is rewritten by package durable as it opens it.
package migrate

import (
	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/nomadconfig"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// Store is what the agent has opened.
type Store struct {
	File   *durable.File
	Cache  *servicecache.Cache
	Tasks  *allocrunner.Registry
	Config *nomadconfig.Config
}

// Records migrates whatever needs it. It does nothing to today's records.
func Records(s Store) {
	for _, vault := range s.Config.Vaults {
		s.vaultTokens(vault.Name)
	}
	s.File.DropUnclaimed(durable.OldVaultTokens)

	kinds := map[string]structs.Kind{}
	for _, vault := range s.Config.Vaults {
		kinds[upstream.ID{Kind: structs.KindVault, Name: vault.Name}.String()] = structs.KindVault
	}
	for _, consul := range s.Config.Consuls {
		kinds[upstream.ID{Kind: structs.KindConsul, Name: consul.Name}.String()] = structs.KindConsul
	}
	tokens, selected := s.consulTokens(), s.consulSelectors()
	for _, e := range s.Cache.All() {
		switch kind := kinds[e.Key.Upstream]; {
		case kind == structs.KindVault && e.Poll == 0:
			e.Poll = s.Config.VaultDefaultLease // it was not stored
			s.Cache.Put(e)
		case kind == structs.KindConsul && e.Key.Owner == servicecache.Owner{}:
			s.consulAnswer(e, tokens, selected)
		}
	}
	s.Cache.Sync()
}
