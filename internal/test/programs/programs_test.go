package programs

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func TestFindGivesTheWantedVersions(t *testing.T) {
	for name, p := range known {
		must.NoError(t, p.check(t.Context(), Path(t, name)))
	}
}

func TestFindRefusesUnknownNames(t *testing.T) {
	_, err := Find(t.Context(), "terraform")
	must.ErrorContains(t, err, "unknown program")
}

func TestOtherVersionsAreUnsuitable(t *testing.T) {
	path := filepath.Join(t.TempDir(), "nomad")
	must.NoError(t, os.WriteFile(path, []byte("#!/bin/sh\necho Nomad v1.11.30\n"), 0o755))
	must.ErrorContains(t, known[Nomad].check(t.Context(), path), "not version 1.11.3")
}

func TestLockExcludesUntilClosed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	first, err := lock(t.Context(), path)
	must.NoError(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = lock(ctx, path)
	must.ErrorIs(t, err, context.DeadlineExceeded)

	must.NoError(t, first.Close())
	second, err := lock(t.Context(), path)
	must.NoError(t, err)
	must.NoError(t, second.Close())
}
