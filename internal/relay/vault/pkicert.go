package vault

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/relay/vault/certfiles"
	"github.com/nomad-holdover/holdover/internal/templates"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
	"github.com/nomad-holdover/holdover/internal/wait"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const (
	// headStart lets pkiCert's request arrive before secret's, when a runner
	// starts both at once.
	headStart = 300 * time.Millisecond
	// fromFile, as an answer's header, marks one that no request has claimed.
	fromFile = "From-File"
	// adoptAgain is for a task whose certificate is not in its files yet, or was purged.
	adoptAgain = 10 * time.Second
)

// certificates is what it takes to cache for pkiCert, which differs from secret
// in two ways: it sends no preflight, and no request at all while the file that
// it rendered holds a good certificate.
type certificates struct {
	mu      sync.Mutex
	writes  map[taskPath]int // of secret, whose preflight has been answered
	adopted map[servicecache.Owner]bool
}

type taskPath struct {
	owner servicecache.Owner
	path  string
}

func (cs *certificates) keep(wanted func(servicecache.Owner) bool) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	maps.DeleteFunc(cs.writes, func(p taskPath, _ int) bool { return !wanted(p.owner) })
	maps.DeleteFunc(cs.adopted, func(owner servicecache.Owner, _ bool) bool { return !wanted(owner) })
}

func (r *Relay) writesOf(owner servicecache.Owner, path string) (bySecret, byPKICert []templates.Call) {
	return r.Workloads(owner.AllocID).Task(owner.Task).Templates.Writes(path)
}

// expectWrite comes before the reply to a preflight. In a task that uses both
// functions on that path, the next write is then known to be secret's.
func (r *Relay) expectWrite(ctx context.Context, preflight call) {
	path := strings.TrimPrefix(preflight.path, preflightPrefix)
	if bySecret, byPKICert := r.writesOf(preflight.owner, path); len(bySecret) > 0 && len(byPKICert) > 0 {
		wait.For(ctx, headStart)
		r.announceWrite(preflight.owner, path)
	}
}

func (r *Relay) announceWrite(owner servicecache.Owner, path string) {
	if bySecret, byPKICert := r.writesOf(owner, path); len(bySecret) > 0 && len(byPKICert) > 0 {
		r.certificates.mu.Lock()
		defer r.certificates.mu.Unlock()
		at := taskPath{owner, path}
		r.certificates.writes[at] = min(r.certificates.writes[at]+1, len(bySecret))
	}
}

// issuer reports whether a request is pkiCert's, and whether the task has calls
// of both functions that are the same to the byte. Those need an entry each.
func (r *Relay) issuer(c call) (pkiCert, twin bool) {
	if !c.write() {
		return false, false
	}
	bySecret, byPKICert := r.writesOf(c.owner, c.path)
	if len(bySecret) == 0 || len(byPKICert) == 0 {
		// A template from a file is unknown, but secret would have sent a preflight.
		return len(byPKICert) > 0 || len(bySecret) == 0 && r.mountType(c) == "", false
	}
	twin = slices.ContainsFunc(bySecret, func(s templates.Call) bool {
		return slices.ContainsFunc(byPKICert, func(p templates.Call) bool { return p.Write == s.Write })
	})
	r.certificates.mu.Lock()
	defer r.certificates.mu.Unlock()
	at := taskPath{c.owner, c.path}
	if r.certificates.writes[at] == 0 {
		return true, twin
	}
	r.certificates.writes[at]--
	return false, twin
}

// adoptCertificates caches what running tasks' pkiCert templates have in their
// files, if the cache lacks it, until ctx ends. A power cut empties those files.
// It is done only while Vault is up, so that a purge in an outage holds.
func (r *Relay) adoptCertificates(ctx context.Context) {
	cs := &r.certificates
	wait.Loop(ctx, adoptAgain, func(context.Context) bool {
		if view := r.Link.View(); !view.Probed || view.State != structs.UpstreamUp {
			return false
		}
		for _, a := range r.Tasks.Allocs() {
			for _, t := range a.Tasks {
				owner := servicecache.Owner{AllocID: a.ID, Task: t.Name}
				if t.Vault == nil || t.Vault.Cluster != r.Link.Name || !t.Policy.StaleOK || !t.Started || t.Dead() {
					continue
				}
				cs.mu.Lock()
				if !cs.adopted[owner] {
					cs.adopted[owner] = r.adoptFiles(owner)
				}
				cs.mu.Unlock()
			}
		}
		return false
	}, r.Tasks.Changed, r.Link.Changed)
}

func (r *Relay) adoptFiles(owner servicecache.Owner) (done bool) {
	task := r.Workloads(owner.AllocID).Task(owner.Task)
	done = task.Name != ""
	for _, wanted := range task.Certificates {
		files := certfiles.Task{Dir: filepath.Join(r.AllocDir, owner.AllocID, owner.Task)}
		leaf := files.Leaf(wanted.File)
		if leaf == nil {
			done = false
			continue
		}
		if slices.ContainsFunc(r.cachedCertificates(owner), func(c cachedCertificate) bool { return c.leaf.Equal(leaf) }) {
			continue
		}
		issued := files.Complete(wanted.File, leaf)
		if issued.PrivateKey == "" && !strings.Contains(wanted.Path, "/sign/") {
			continue // rendering it again would lose the key; status says that it is not cached
		}
		data, _ := json.Marshal(issued) // of our own plain type
		key := servicecache.Key{Owner: owner, Upstream: r.Link.String(), Query: servicecache.Sum(fromFile, wanted.File)}
		r.Cache.Put(key, templates.Label("secret", wanted.Path), servicecache.Answer{
			Status: http.StatusOK, Header: []string{fromFile, ""}, Body: jsonReply(0, secret{Data: data, MountType: "pki"}).Body,
			Content: servicecache.Sum(data), Expires: r.Clock.Now().Add(time.Until(leaf.NotAfter)),
		})
	}
	return done
}

type cachedCertificate struct {
	servicecache.Entry
	leaf *x509.Certificate
}

func (r *Relay) cachedCertificates(owner servicecache.Owner) (all []cachedCertificate) {
	r.Cache.Each(owner, func(e *servicecache.Entry) {
		if e.Expires != 0 && e.Key.Upstream == r.Link.String() {
			all = append(all, cachedCertificate{Entry: *e})
		}
	})
	for i := range all {
		s, _ := parse(&httplink.Reply{Body: all[i].Body})
		all[i].leaf = s.issued()
	}
	return slices.DeleteFunc(all, func(c cachedCertificate) bool { return c.leaf == nil })
}

// claimCertificate files a certificate from a file under the request that it
// answers. That is not known sooner, since a template can compute its arguments.
func (r *Relay) claimCertificate(c call, key servicecache.Key, label servicecache.Label) {
	var asked struct {
		Name  string `json:"common_name"`
		Other string `json:"alt_names"`
	}
	_ = json.Unmarshal(c.Body, &asked) // Vault will say what is wrong with it
	names := strings.FieldsFunc(asked.Other, func(r rune) bool { return r == ',' || r == ' ' })
	for _, found := range r.cachedCertificates(c.owner) {
		lacks := func(name string) bool {
			return !slices.Contains(found.leaf.DNSNames, name) && !slices.Contains(found.leaf.EmailAddresses, name)
		}
		if len(found.Header) == 0 || found.Label.Arg != "" && found.Label != label ||
			asked.Name != "" && asked.Name != found.leaf.Subject.CommonName || slices.ContainsFunc(names, lacks) {
			continue
		}
		found.Header = nil
		r.Cache.Put(key, label, found.Answer)
		r.Cache.Evict(found.Key)
		return
	}
}
