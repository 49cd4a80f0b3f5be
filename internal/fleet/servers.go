package fleet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/nomad-holdover/holdover/internal/templates"
)

const (
	pageSize = 1000

	// parallel stays well below the 100 connections that Nomad allows one address.
	parallel = 32

	// A lost allocation runs on until its node returns.
	liveAllocs = `ClientStatus == "pending" or ClientStatus == "running" or ClientStatus == "unknown" or ClientStatus == "lost"`

	// unusedNamespace is one that only a rule for every namespace would cover.
	unusedNamespace = "any-other-namespace"
)

// alloc is what we need of Nomad's list entry, which takes far longer to decode in full.
type alloc struct {
	ID, NodeID                  string
	Namespace, JobID, TaskGroup string
	JobVersion                  uint64
	DesiredStatus, ClientStatus string
	ModifyTime                  int64 // Unix nanoseconds
	TaskStates                  map[string]taskState
}

type taskState struct {
	State  string
	Events []taskEvent // oldest first
}

type taskEvent struct {
	Type, Message string
	Time          int64 // Unix nanoseconds
	Details       map[string]string
}

type jobVersion struct {
	namespace, id string
	version       uint64
}

func (a alloc) job() jobVersion { return jobVersion{a.Namespace, a.JobID, a.JobVersion} }

// wanted is false for an allocation that was stopped on purpose.
func (a alloc) wanted() bool {
	return a.DesiredStatus == api.AllocDesiredStatusRun || a.ClientStatus == api.AllocClientStatusLost
}

// knowledge is what the servers said.
type knowledge struct {
	nodes          []*api.Node
	allocs         map[string][]alloc // by node, and only those that have not ended
	jobs           map[jobVersion]*api.Job
	states         map[string][]allocState     // by missing node: those of its witness
	templates      map[*api.Task]templates.Use // see templatesOf
	everyNamespace bool
}

// groupOf returns no group if the servers have collected the allocation since they listed it.
func (k knowledge) groupOf(a alloc) (*api.Job, *api.TaskGroup) {
	job := k.jobs[a.job()]
	if job == nil {
		return nil, nil
	}
	return job, job.LookupTaskGroup(a.TaskGroup)
}

type servers struct{ *api.Client }

func (s servers) read(ctx context.Context) (k knowledge, err error) {
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		k.nodes, err = s.nodes(groupCtx)
		return explain("reading the nodes", readNodes, err)
	})
	group.Go(func() (err error) {
		if k.allocs, err = s.allocs(groupCtx); err == nil {
			k.everyNamespace, err = s.readsEveryNamespace(groupCtx)
		}
		return explain("listing the allocations", readJobs, err)
	})
	if err := group.Wait(); err != nil {
		return k, err
	}
	for _, node := range k.nodes {
		k.allocs[node.ID] = present(node, k.allocs[node.ID])
	}
	if err := s.readDetails(ctx, &k); err != nil {
		return k, explain("reading the allocations' jobs", readJobs, err)
	}
	return k, explain("reading the servers' versions", readNodes, s.applyOldKey(ctx, k.jobs))
}

const (
	readNodes = `node { policy = "read" }`
	readJobs  = `namespace "*" { capabilities = ["read-job"] }`
)

// nodes reads each node, since the list has neither meta nor times.
func (s servers) nodes(ctx context.Context) ([]*api.Node, error) {
	type stub struct{ ID string }
	stubs, err := list(ctx, s, "/v1/nodes", api.QueryOptions{}, func(n stub) string { return n.ID })
	if err != nil {
		return nil, err
	}
	return readEach(ctx, stubs, func(n stub, q *api.QueryOptions) (*api.Node, error) {
		node, _, err := s.Nodes().Info(url.PathEscape(n.ID), q)
		return node, err
	})
}

func (s servers) allocs(ctx context.Context) (map[string][]alloc, error) {
	query := api.QueryOptions{Namespace: api.AllNamespacesNamespace, Filter: liveAllocs}
	all, err := list(ctx, s, "/v1/allocations", query, func(a alloc) string { return a.ID })
	byNode := map[string][]alloc{}
	for _, a := range all {
		byNode[a.NodeID] = append(byNode[a.NodeID], a)
	}
	return byNode, err
}

// readsEveryNamespace is needed because a list leaves out, without a word, what
// the token may not read.
func (s servers) readsEveryNamespace(ctx context.Context) (bool, error) {
	_, _, err := s.Allocations().List((&api.QueryOptions{Namespace: unusedNamespace, PerPage: 1}).WithContext(ctx))
	if statusCode(err) == http.StatusForbidden {
		return false, nil
	}
	return true, err
}

// readDetails reads what no list has, from as few allocations as will do: the
// witness of each missing node, and one for each version of a job. A job's latest
// version may have another lost_after.
func (s servers) readDetails(ctx context.Context, k *knowledge) error {
	var samples []alloc
	witnesses, covered := map[string]bool{}, map[jobVersion]bool{}
	for _, node := range k.nodes {
		if a, found := witness(k.allocs[node.ID]); found && missing(node) {
			samples, witnesses[a.ID], covered[a.job()] = append(samples, a), true, true
		}
	}
	for _, node := range k.nodes {
		for _, a := range k.allocs[node.ID] {
			if !covered[a.job()] {
				samples, covered[a.job()] = append(samples, a), true
			}
		}
	}

	type details struct {
		of          alloc
		Job         *api.Job
		AllocStates []allocState
	}
	read, err := readEach(ctx, samples, func(a alloc, q *api.QueryOptions) (*details, error) {
		d := &details{of: a}
		q.Namespace = a.Namespace
		if _, err := s.Raw().Query("/v1/allocation/"+url.PathEscape(a.ID), d, q); err != nil {
			return nil, err
		}
		return d, nil
	})
	k.jobs, k.states = map[jobVersion]*api.Job{}, map[string][]allocState{}
	k.templates = map[*api.Task]templates.Use{}
	for _, d := range read {
		if d.Job != nil {
			k.jobs[d.of.job()] = d.Job
		}
		if witnesses[d.of.ID] {
			k.states[d.of.NodeID] = d.AllocStates
		}
	}
	return err
}

// list returns every page of a list, with each ID once.
func list[T any](ctx context.Context, s servers, path string, query api.QueryOptions, id func(T) string) ([]T, error) {
	byID, asked := map[string]T{}, map[string]bool{}
	for query.PerPage = pageSize; ; {
		var page []T
		meta, err := s.Raw().Query(path, &page, query.WithContext(ctx))
		if err != nil {
			return nil, err
		}
		for _, entry := range page {
			byID[id(entry)] = entry
		}
		switch next := meta.NextToken; {
		case next == "" || query.PerPage == 0:
			return slices.Collect(maps.Values(byID)), nil
		case asked[next]:
			// Servers before 1.10.2 compare the indexes in tokens as text, and can go round in circles.
			query.PerPage, query.NextToken = 0, ""
		default:
			query.NextToken, asked[next] = next, true
		}
	}
}

// readEach leaves out what the servers have collected since it was listed.
func readEach[S, T any](ctx context.Context, stubs []S, read func(S, *api.QueryOptions) (*T, error)) ([]*T, error) {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	results := make([]*T, len(stubs))
	for i, stub := range stubs {
		group.Go(func() (err error) {
			if results[i], err = read(stub, new(api.QueryOptions).WithContext(ctx)); statusCode(err) == http.StatusNotFound {
				return nil
			}
			return err
		})
	}
	err := group.Wait()
	return slices.DeleteFunc(results, func(r *T) bool { return r == nil }), err
}

func explain(doing, rule string, err error) error {
	switch {
	case err == nil:
		return nil
	case statusCode(err) == http.StatusForbidden:
		return fmt.Errorf("%s: %w\nSet NOMAD_TOKEN to a token whose policy has %s", doing, err, rule)
	case statusCode(err) == 0:
		return fmt.Errorf("%s: %w\nSet -address or NOMAD_ADDR to a Nomad agent that reaches the servers", doing, err)
	}
	return fmt.Errorf("%s: %w", doing, err)
}

// statusCode is zero unless Nomad answered with an error.
func statusCode(err error) int {
	response, _ := errors.AsType[api.UnexpectedResponseError](err)
	return response.StatusCode()
}
