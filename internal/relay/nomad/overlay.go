package nomad

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/relay/nomad/services"
	"github.com/nomad-holdover/holdover/internal/site/catalog"
	"github.com/nomad-holdover/holdover/internal/upstream/nomadlink"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

const (
	methodService  = "ServiceRegistration.GetService"
	methodServices = "ServiceRegistration.List"
)

// serviceAsk is a template's nomadService or nomadServices.
type serviceAsk struct {
	method  string
	request rpcwire.Value
	key     servicecache.Key
}

func (q serviceAsk) namespace() string { return cmp.Or(q.request.Get("Namespace").Text(), "default") }
func (q serviceAsk) name() string      { return q.request.Get("ServiceName").Text() }

// mergeable reports whether a request is for all that this region has of a service,
// or of their names. Records say nothing of another region, a filter or a page.
func (r *Relay) mergeable(method string, request rpcwire.Value) bool {
	return (method == methodService || method == methodServices) && cmp.Or(request.Get("Region").Text(), r.Link.Region) == r.Link.Region &&
		request.Get("Filter").Text() == "" && request.Get("NextToken").Text() == "" && request.Get("PerPage").Uint() == 0
}

// shown is a reply's services with the site laid over them.
type shown struct {
	services        rpcwire.Value
	content         servicecache.Digest
	differs         bool // from what the servers would have given
	changed, hidden int
}

func (r *Relay) show(q serviceAsk, base rpcwire.Value) shown {
	task := r.Tasks.Alloc(q.key.Owner.AllocID).Task(q.key.Owner.Task)
	if task == nil {
		task = &allocrunner.Task{}
	}
	view := r.Site.View(q.namespace(), q.name(), task.Policy.Limit)
	if q.method == methodServices {
		return r.showNames(q, base, view)
	}

	answer := answerOf(q.namespace(), q.name(), base)
	merged := catalog.Merge(answer, view, task.Templates.Tags(q.name()))
	given, ours := answer.Services, merged.Services
	if merged.Changed+merged.Hidden == 0 {
		ours = given
	}
	if choice, ok := catalog.ParseChoice(q.request.Get("Choose").Text()); ok {
		r.merges.mu.Lock()
		r.merges.hash = choice.HashOf(given, r.merges.hash)
		hash := r.merges.hash
		r.merges.mu.Unlock()
		if merged.Changed+merged.Hidden > 0 {
			ours = choice.Rank(ours, hash)
		}
		given, ours = choice.Cut(given), choice.Cut(ours)
	}

	s := shown{changed: merged.Changed, hidden: merged.Hidden, differs: !slices.EqualFunc(given, ours, catalog.Service.Same)}
	var encoded []rpcwire.Value
	for _, service := range ours {
		encoded = append(encoded, services.Encode(service))
	}
	s.services = rpcwire.Array(encoded...)
	if s.content = servicecache.Sum(s.services.Canonical()); !s.differs {
		s.services = rpcwire.Array(slices.Collect(base.Get("Services").Items())[:len(given)]...)
		s.changed, s.hidden = 0, 0 // it was among the instances that are not chosen
	}
	return s
}

func answerOf(namespace, name string, reply rpcwire.Value) catalog.Answer {
	answer := catalog.Answer{Namespace: namespace, Name: name, Index: reply.Get("Index").Uint()}
	for service := range reply.Get("Services").Items() {
		answer.Services = append(answer.Services, services.Decode(service))
	}
	return answer
}

func (r *Relay) showNames(q serviceAsk, base rpcwire.Value, view catalog.View) shown {
	given := namesOf(base)
	ours := catalog.MergeNames(given, q.namespace(), base.Get("Index").Uint(), view, func(name string) (catalog.Answer, bool) {
		return r.instancesOf(q, name)
	})
	var s shown
	var stubs []rpcwire.Value
	for _, name := range slices.Sorted(maps.Keys(ours)) {
		stubs = append(stubs, rpcwire.Map{"ServiceName": rpcwire.Text(name), "Tags": rpcwire.Texts(ours[name])}.Value())
		if tags, listed := given[name]; !listed || !slices.Equal(tags, ours[name]) {
			s.changed++
		}
	}
	for name := range given {
		if _, kept := ours[name]; !kept {
			s.changed++
		}
	}
	if s.services = rpcwire.Array(); len(stubs) > 0 {
		s.services = rpcwire.Array(rpcwire.Map{"Namespace": rpcwire.Text(q.namespace()), "Services": rpcwire.Array(stubs...)}.Value())
	}
	if s.content, s.differs = servicecache.Sum(s.services.Canonical()), s.changed > 0; !s.differs && base.Get("Services") != nil {
		s.services = base.Get("Services")
	}
	return s
}

func namesOf(reply rpcwire.Value) catalog.Names {
	names := catalog.Names{}
	for namespace := range reply.Get("Services").Items() {
		for stub := range namespace.Get("Services").Items() {
			names[stub.Get("ServiceName").Text()] = slices.Sorted(slices.Values(stub.Get("Tags").Texts()))
		}
	}
	return names
}

// instancesOf finds the newest answer on this node that has all of the instances
// of a service in a list. One for a choice has only some, and another name.
func (r *Relay) instancesOf(list serviceAsk, name string) (newest catalog.Answer, found bool) {
	key := list.key
	key.Query = digest(methodService, list.request.With("ServiceName", rpcwire.Text(name)))
	for _, a := range r.Tasks.Allocs() {
		for _, t := range a.Tasks {
			key.Owner = servicecache.Owner{AllocID: a.ID, Task: t.Name}
			if entry, cached := r.Cache.Get(key); cached && entry.Index >= newest.Index {
				newest, found = answerOf(list.namespace(), name, entry.Body), true
			}
		}
	}
	return newest, found
}

// unlisted answers for a service that the site has added to the task's list in an
// outage. Nothing is cached for it, and waiting would stop the whole template. But
// the servers' list has said that they know no instance.
func (r *Relay) unlisted(ctx context.Context, q serviceAsk, reply *nomadlink.Reply) (answered bool) {
	list, ok := r.listLacking(q)
	if _, cached := r.Cache.Get(q.key); cached || !ok || !r.Link.Settled(ctx).Down() || !r.mayServe(q) {
		return false
	}
	reply.Body = rpcwire.Value(list.Body).With("Services", rpcwire.Array())
	return true
}

// listLacking returns the asker's cached list, if that lacks the service.
func (r *Relay) listLacking(q serviceAsk) (_ servicecache.Entry, found bool) {
	key := q.key
	key.Query = digest(methodServices, q.request.Without("ServiceName", "Choose"))
	list, cached := r.Cache.Get(key)
	_, listed := namesOf(list.Body)[q.name()]
	return list, q.method == methodService && cached && !listed
}
