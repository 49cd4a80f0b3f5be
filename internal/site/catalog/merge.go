// Package catalog lays a site's records over an answer of the servers. Its
// functions are pure, and change none of their arguments.
package catalog

import (
	"cmp"
	"slices"
)

// Service is one registration.
type Service struct {
	ID, ServiceName, Namespace string
	NodeID, Datacenter         string
	JobID, AllocID             string
	Tags                       []string `json:",omitempty"`
	Address                    string
	Port                       int
	// ModifyIndex is set only in an answer of the servers.
	ModifyIndex uint64 `json:"-"`
}

// Same reports whether a template would render two registrations alike.
func (s Service) Same(o Service) bool {
	return s.ID == o.ID && s.ServiceName == o.ServiceName && s.NodeID == o.NodeID && s.Datacenter == o.Datacenter &&
		s.JobID == o.JobID && s.AllocID == o.AllocID && slices.Equal(s.Tags, o.Tags) && s.Address == o.Address && s.Port == o.Port
}

// Record is a node's last write for one service.
type Record struct {
	Service
	Removed bool `json:",omitempty"` // then only ID, Namespace and NodeID are sure to be set
	// Index is the one at which the servers took the write, or zero if they have not.
	Index uint64 `json:",omitempty"`
}

// News reports whether an answer with that index may lack the write.
func (r Record) News(index uint64) bool { return r.Index == 0 || r.Index > index }

// View is what a node knows of its site, itself included.
type View struct {
	Records []Record
	Gone    map[string]bool // by node ID
}

// Answer is what the servers said of one service.
type Answer struct {
	Namespace, Name string
	Index           uint64
	Services        []Service
}

// Merged is an Answer as the site knows better, in order of ID.
type Merged struct {
	Services []Service
	Changed  int // added, replaced or removed by a record
	Hidden   int // since their node is gone
}

// Merge applies a view. A node speaks only for its own services, and what the
// servers have deleted stays deleted. tags are those that the asker filters by.
func Merge(answer Answer, view View, tags []string) (m Merged) {
	services := make(map[string]Service, len(answer.Services))
	for _, s := range answer.Services {
		services[s.ID] = s
	}
	// Two nodes can claim one ID, and all must then pick the same.
	records := slices.SortedFunc(slices.Values(view.Records), func(a, b Record) int { return cmp.Compare(a.NodeID, b.NodeID) })
	for _, r := range records {
		listed, ok := services[r.ID]
		switch {
		case r.Namespace != answer.Namespace || ok && listed.NodeID != r.NodeID:
		case r.Removed && ok && r.News(listed.ModifyIndex):
			delete(services, r.ID)
			m.Changed++
		case !r.Removed && r.ServiceName == answer.Name && r.News(answer.Index) && !listed.Same(r.Service):
			services[r.ID] = r.Service
			m.Changed++
		}
	}
	for _, s := range services {
		m.Services = append(m.Services, s)
	}
	slices.SortFunc(m.Services, func(a, b Service) int { return cmp.Compare(a.ID, b.ID) })

	all := len(m.Services)
	m.Services = hide(m.Services, view.Gone, tags)
	m.Hidden = all - len(m.Services)
	return m
}

// hide never leaves a list empty, nor one of its tags. An instance that may be
// dead is of more use than none, and silence can be our own fault.
func hide(services []Service, gone map[string]bool, tags []string) []Service {
	live := slices.DeleteFunc(slices.Clone(services), func(s Service) bool { return gone[s.NodeID] })
	if len(live) == 0 {
		return services
	}
	lastOfATag := func(s Service) bool {
		return slices.ContainsFunc(tags, func(tag string) bool {
			return slices.Contains(s.Tags, tag) && !slices.ContainsFunc(live, func(l Service) bool { return slices.Contains(l.Tags, tag) })
		})
	}
	return slices.DeleteFunc(services, func(s Service) bool { return gone[s.NodeID] && !lastOfATag(s) })
}
