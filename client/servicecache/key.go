package servicecache

import (
	"crypto/sha256"
	"encoding/binary"
	"time"

	"github.com/nomad-holdover/holdover/internal/clock"
)

// Owner is the task that an answer belongs to. The zero Owner is the node.
type Owner struct {
	AllocID string
	Task    string
}

// Key names one query of one owner to one upstream.
type Key struct {
	Owner    Owner
	Upstream string
	Query    Digest
}

// Digest is a hash of a query or of an answer's content.
type Digest [sha256.Size]byte

// Sum hashes parts so that no other list of parts gives the same Digest.
func Sum[T ~string | ~[]byte](parts ...T) Digest {
	buf := make([]byte, 0, 512)
	for _, part := range parts {
		buf = append(binary.AppendUvarint(buf, uint64(len(part))), part...)
	}
	return sha256.Sum256(buf)
}

func (k Key) row() string {
	sum := Sum(k.Owner.AllocID, k.Owner.Task, k.Upstream, string(k.Query[:]))
	return string(sum[:])
}

// Label is a query in template terms. A Label with no Func is a step on the
// way to a query, such as a token check.
type Label struct {
	Func string
	Arg  string
}

// Answer is an upstream's reply, in whatever form its relay can send again.
type Answer struct {
	Status int
	Header []string // names and values, in turn
	Body   []byte

	// Content leaves out what differs between equal answers, such as request
	// IDs and indexes. While it stays the same, nothing is written.
	Content Digest
	Index   uint64 // of a blocking query
	Empty   bool   // no such key, or an empty list

	// Lease names a lease that the answer holds. Expires is when that lease,
	// or a certificate, ends.
	Lease   string
	Expires clock.Instant
}

// Entry is an Answer in the cache.
type Entry struct {
	Key   Key
	Label Label
	Answer

	// Delivered is set once Nomad has had this entry since the agent started.
	Delivered bool `codec:"-"`

	staleSince clock.Instant
}

// Age is how long the entry has gone without a healthy upstream behind it.
// healthy is when its upstream last was.
func (e Entry) Age(now, healthy clock.Instant) time.Duration {
	if e.Stale() {
		healthy = min(healthy, e.staleSince)
	}
	return max(now.Sub(healthy), 0)
}

// Stale reports whether the entry has stood in for its upstream and has not
// been confirmed since.
func (e Entry) Stale() bool { return e.staleSince != 0 }
