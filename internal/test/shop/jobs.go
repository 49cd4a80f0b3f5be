package shop

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/nomad/api"
)

//go:embed jobs
var jobFiles embed.FS

// What the servers and Vault hold for the tasks.
const (
	Price         = "4.20"
	MonitorSecret = "s3cret"
)

// backends are the jobs behind haproxy. Each has a service of its name.
var backends = []string{"orders", "till", "labels"}

func (s *Shop) submitJobs(ctx context.Context) error {
	c := s.cluster
	if err := errors.Join(
		c.PutVariable(ctx, "nomad/jobs/orders", map[string]string{"price": Price}),
		c.Vault.PutKV2(ctx, "monitor", map[string]string{"key": MonitorSecret}),
	); err != nil {
		return err
	}
	for _, job := range append([]string{"monitor"}, backends...) {
		if err := submit(ctx, c.API().Jobs(), job); err != nil {
			return fmt.Errorf("submitting %s: %w", job, err)
		}
	}
	// Nomad drops the restart for a change that it renders while the task starts,
	// and haproxy would keep an empty list.
	for _, service := range backends {
		if err := s.awaitService(ctx, service); err != nil {
			return fmt.Errorf("waiting for the service %s: %w", service, err)
		}
	}
	return submit(ctx, c.API().Jobs(), "proxy")
}

func (s *Shop) awaitService(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for query := new(api.QueryOptions).WithContext(ctx); ; {
		instances, meta, err := s.cluster.API().Services().Get(name, query)
		if err != nil || len(instances) > 0 {
			return err
		}
		query.WaitIndex = meta.LastIndex
	}
}

func submit(ctx context.Context, jobs *api.Jobs, name string) error {
	hcl, err := jobFiles.ReadFile("jobs/" + name + ".nomad.hcl")
	if err != nil {
		return err
	}
	job, err := jobs.ParseHCL(string(hcl), false)
	if err != nil {
		return err
	}
	_, _, err = jobs.Register(job, new(api.WriteOptions).WithContext(ctx))
	return err
}
