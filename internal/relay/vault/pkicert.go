package vault

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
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
	// fromFile, as an answer's header, marks one that no request has claimed.
	fromFile = "From-File"
	// adoptAgain is for a task whose certificate is not in its files yet, or was purged.
	adoptAgain = 10 * time.Second
)

// pkiCert differs from secret in two ways: it sends no preflight, and no request at
// all while the file that it rendered holds a good certificate.

// adoptions has the tasks whose files have been looked at.
type adoptions struct {
	mu     sync.Mutex
	owners map[servicecache.Owner]bool
}

func (a *adoptions) keep(wanted func(servicecache.Owner) bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.owners, func(owner servicecache.Owner, _ bool) bool { return !wanted(owner) })
}

func (r *Relay) writesOf(owner servicecache.Owner, path string) (bySecret, byPKICert []templates.Call) {
	return r.Workloads(owner.AllocID).Task(owner.Task).Templates.Writes(path)
}

func (r *Relay) filesOf(owner servicecache.Owner) certfiles.Task {
	return certfiles.Task{Dir: filepath.Join(r.AllocDir, owner.AllocID, owner.Task)}
}

// markSecretsWrite tells the two functions apart in a task that uses both on one path,
// where their requests can be the same to the byte. Only secret has a preflight. Told
// that the path is a mount of KV version 2, it adds "/data" to it, and wraps its body.
func (r *Relay) markSecretsWrite(preflight call, reply *httplink.Reply) *httplink.Reply {
	path := strings.TrimPrefix(preflight.path, preflightPrefix)
	if bySecret, byPKICert := r.writesOf(preflight.owner, path); len(bySecret) == 0 || len(byPKICert) == 0 || !pkiMount.MatchString(path) {
		return reply
	}
	mount, _ := json.Marshal(path + "/") // a string
	return jsonReply(http.StatusOK, secret{Data: fmt.Appendf(nil, `{"path":%s,"type":"kv","options":{"version":"2"}}`, mount)})
}

// issuer undoes that mark. It reports whether a request is pkiCert's, and whether the
// task has calls of both functions that are the same to the byte. Those need an entry each.
func (r *Relay) issuer(c call) (_ call, pkiCert, twin bool) {
	if !c.write() {
		return c, false, false
	}
	path, marked := strings.CutSuffix(c.path, "/data")
	var wrapped struct{ Data json.RawMessage }
	if bySecret, byPKICert := r.writesOf(c.owner, path); marked && len(bySecret) > 0 && len(byPKICert) > 0 && json.Unmarshal(c.Body, &wrapped) == nil {
		c.path, c.URL, c.Body = path, r.Link.URL(&url.URL{Path: "/v1/" + path}), wrapped.Data
		return c, false, false
	}
	bySecret, byPKICert := r.writesOf(c.owner, c.path)
	twin = slices.ContainsFunc(bySecret, func(s templates.Call) bool {
		return slices.ContainsFunc(byPKICert, func(p templates.Call) bool { return p.Write == s.Write })
	})
	// A template from a file is unknown, but secret would have sent a preflight.
	after, _ := r.preflightOf(c)
	return c, len(byPKICert) > 0 && (len(bySecret) == 0 || pkiMount.MatchString(c.path)) || len(bySecret) == 0 && after == servicecache.Digest{}, twin
}

// adoptCertificates caches what running tasks' pkiCert templates have in their
// files, if the cache lacks it, until ctx ends. A power cut empties those files.
// It is done only while Vault is up, so that a purge in an outage holds.
func (r *Relay) adoptCertificates(ctx context.Context) {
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
				r.adopted.mu.Lock()
				if !r.adopted.owners[owner] {
					r.adopted.owners[owner] = r.adoptFiles(owner)
				}
				r.adopted.mu.Unlock()
			}
		}
		return false
	}, r.Tasks.Changed, r.Link.Changed)
}

func (r *Relay) adoptFiles(owner servicecache.Owner) (done bool) {
	task := r.Workloads(owner.AllocID).Task(owner.Task)
	done = task.Name != ""
	for _, wanted := range task.Certificates {
		files := r.filesOf(owner)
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
		r.Gate.Evict(key)
		r.Gate.Put(servicecache.Entry{Key: key, Label: templates.Label("secret", wanted.Path), Answer: servicecache.Answer{
			Status: http.StatusOK, Header: []string{fromFile, ""}, Body: jsonReply(0, secret{Data: data, MountType: "pki"}).Body,
			Content: servicecache.Sum(data), Poll: time.Until(leaf.NotAfter), Expires: r.Clock.Now().Add(time.Until(leaf.NotAfter)),
		}})
	}
	return done
}

type cachedCertificate struct {
	servicecache.Entry
	leaf *x509.Certificate
}

func (r *Relay) cachedCertificates(owner servicecache.Owner) (all []cachedCertificate) {
	r.Cache.Each(owner, func(e servicecache.Entry) {
		if e.Expires != 0 && e.Key.Upstream == r.Link.String() {
			all = append(all, cachedCertificate{Entry: e})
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
func (r *Relay) claimCertificate(q *request) {
	c, key, label := q.call, q.spec.Key, q.spec.Label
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
		r.Gate.Evict(key)
		r.Gate.Put(servicecache.Entry{Key: key, Label: label, Answer: found.Answer})
		r.Gate.Evict(found.Key)
		return
	}
}
