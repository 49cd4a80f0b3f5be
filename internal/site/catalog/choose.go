package catalog

import (
	"bytes"
	"crypto"
	_ "crypto/md5" // what the servers rank by, up to Nomad 2.0.4
	_ "crypto/sha256"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
)

// RunnersUp is how many more instances than a template chooses are fetched, to
// stand in for those that the site removes. All of them could be thousands, and
// would be sent again at each change.
const RunnersUp = 8

// Choice is nomadService's "n|key": the n instances that rank first for the key.
type Choice struct {
	N   int
	Key string
}

// ParseChoice refuses what the servers would, and what is too large to widen.
func ParseChoice(text string) (_ Choice, ok bool) {
	count, key, _ := strings.Cut(text, "|")
	n, err := strconv.ParseUint(count, 10, 30)
	return Choice{int(n), key}, err == nil && key != ""
}

// Widened is the choice to ask the servers for.
func (c Choice) Widened() string { return strconv.Itoa(c.N+RunnersUp) + "|" + c.Key }

// Cut returns the chosen part of a ranking.
func (c Choice) Cut(ranking []Service) []Service { return ranking[:min(c.N, len(ranking))] }

// Rank orders instances as servers that use that hash do.
func (c Choice) Rank(services []Service, hash crypto.Hash) []Service {
	sums := make(map[string][]byte, len(services))
	for _, s := range services {
		h := hash.New()
		h.Write(binary.BigEndian.AppendUint64(nil, uint64(s.Port)))
		h.Write([]byte(s.AllocID + s.ID + s.Namespace + s.Address + s.ServiceName + strings.Join(s.Tags, "") + c.Key))
		sums[s.ID] = h.Sum(nil)
	}
	return slices.SortedStableFunc(slices.Values(services), func(a, b Service) int { return bytes.Compare(sums[a.ID], sums[b.ID]) })
}

// HashOf tells from a ranking of the servers which hash they use. A short one
// can fit both, and the answer is then likely.
func (c Choice) HashOf(ranking []Service, likely crypto.Hash) crypto.Hash {
	for _, hash := range []crypto.Hash{likely, crypto.MD5, crypto.SHA256} {
		if slices.EqualFunc(c.Rank(ranking, hash), ranking, Service.Same) {
			return hash
		}
	}
	return likely
}
