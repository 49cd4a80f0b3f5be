package shop

import (
	"context"
	"embed"
	"errors"
	"fmt"

	"github.com/hashicorp/nomad/api"
)

//go:embed jobs
var jobFiles embed.FS

// What the servers and Vault hold for the tasks.
const (
	Price         = "4.20"
	MonitorSecret = "s3cret"
)

func (s *Shop) submitJobs(ctx context.Context) error {
	c := s.cluster
	if err := errors.Join(
		c.PutVariable(ctx, "nomad/jobs/orders", map[string]string{"price": Price}),
		c.Vault.PutKV2(ctx, "monitor", map[string]string{"key": MonitorSecret}),
	); err != nil {
		return err
	}
	files, err := jobFiles.ReadDir("jobs")
	if err != nil {
		return err
	}
	for _, file := range files {
		if err := submit(ctx, c.API().Jobs(), "jobs/"+file.Name()); err != nil {
			return fmt.Errorf("submitting %s: %w", file.Name(), err)
		}
	}
	return nil
}

func submit(ctx context.Context, jobs *api.Jobs, path string) error {
	hcl, err := jobFiles.ReadFile(path)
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
