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
)

const (
	pageSize = 1000

	// parallel stays well below the 100 connections that Nomad allows one address.
	parallel = 32

	liveAllocs = `ClientStatus == "pending" or ClientStatus == "running" or ClientStatus == "unknown"`

	// unusedNamespace is one that only a rule for every namespace would cover.
	unusedNamespace = "any-other-namespace"
)

// alloc is what we need of Nomad's list entry, which takes far longer to decode in full.
type alloc struct {
	ID, NodeID                  string
	Namespace, JobID, TaskGroup string
	JobVersion                  uint64
	DesiredStatus               string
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

// knowledge is what the servers said.
type knowledge struct {
	nodes          []*api.Node
	allocs         map[string][]alloc      // by node, and only those that have not ended
	jobs           map[jobVersion]*api.Job // only those on nodes that are away
	everyNamespace bool
}

type servers struct{ *api.Client }

func (s servers) read(ctx context.Context) (k knowledge, err error) {
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		k.nodes, err = s.nodes(groupCtx)
		return explain("reading the nodes", `node { policy = "read" }`, err)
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
	k.jobs, err = s.jobsAway(ctx, k)
	return k, explain("reading the jobs of disconnected nodes", readJobs, err)
}

const readJobs = `namespace "*" { capabilities = ["read-job"] }`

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

// jobsAway reads each version of a job once, by way of one of its allocations.
// No list has lost_after, and the job's latest version may have another.
func (s servers) jobsAway(ctx context.Context, k knowledge) (map[jobVersion]*api.Job, error) {
	samples := map[jobVersion]alloc{}
	for _, node := range k.nodes {
		if node.Status != api.NodeStatusReady {
			for _, a := range k.allocs[node.ID] {
				samples[a.job()] = a
			}
		}
	}
	type found struct {
		key jobVersion
		job *api.Job
	}
	read, err := readEach(ctx, slices.Collect(maps.Values(samples)), func(a alloc, q *api.QueryOptions) (*found, error) {
		q.Namespace = a.Namespace
		full, _, err := s.Allocations().Info(url.PathEscape(a.ID), q)
		if err != nil {
			return nil, err
		}
		return &found{a.job(), full.Job}, nil
	})
	jobs := map[jobVersion]*api.Job{}
	for _, f := range read {
		jobs[f.key] = f.job
	}
	return jobs, err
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
