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

// Row is the name that the key is stored under.
func (k Key) Row() string {
	sum := Sum(k.Owner.AllocID, k.Owner.Task, k.Upstream, string(k.Query[:]))
	return string(sum[:])
}

// Label is a query in template terms. A Label with no Func is a prelude to a
// query, such as a token check.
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

	// Filtered says that ACLs have left something out of it.
	Filtered bool `codec:",omitempty"`

	// Poll is the lease by which a template times its next read, if it does not watch.
	Poll time.Duration `codec:",omitempty"`
	// Lease names a lease that the answer holds. Expires is when that lease,
	// or a certificate, ends. Perishable is for what ends at a time that we do not follow.
	Lease      string
	Expires    clock.Instant
	Perishable bool `codec:",omitempty"`
	// Certificate says that it holds one, whether or not that has a lease.
	Certificate bool `codec:",omitempty"`
	// Deleted is when the upstream is set to delete it, if it is.
	Deleted clock.Instant `codec:",omitempty"`
}

// Entry is an Answer in the cache.
type Entry struct {
	Key   Key
	Label Label
	Answer

	// Private says that the entry is off the disk, and ends with the machine's
	// power. It may never be cached, or is TooLarge, or has met a Denial.
	Private  bool   `codec:",omitempty"`
	TooLarge bool   `codec:",omitempty"`
	Denial   string `codec:",omitempty"`

	// StaleSince is where its age counts from, or zero. It is stored apart, so
	// that it is cheap to write.
	StaleSince clock.Instant `codec:"-"`
}
