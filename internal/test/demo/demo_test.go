//go:build full

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func TestFullDemo(t *testing.T) {
	var out strings.Builder
	err := run(t.Context(), &screen{out: &out, width: mostWidth})
	t.Log(&out)
	must.NoError(t, err)
	must.StrContains(t, out.String(), "1 of 4 on stock Nomad, 4 of 4 under Holdover")
	var picture strings.Builder
	must.NoError(t, draw(&picture, strings.NewReader(out.String())))
	must.StrContains(t, picture.String(), ">failed</text>")
	for line := range strings.SplitSeq(out.String(), "\n") {
		must.LessEq(t, mostWidth, len(line), must.Sprint(line))
		must.False(t, strings.ContainsAny(line, "\x1b\r"), must.Sprintf("%q", line))
	}
}

func TestFullDemoFailsWithoutProtection(t *testing.T) {
	// It is run as: agent -config=DIR -nomad-bin=PATH. Other commands say what the demo hopes for.
	onlyNomad := filepath.Join(t.TempDir(), "holdover")
	must.NoError(t, os.WriteFile(onlyNomad, []byte("#!/bin/sh\n[ \"$1\" = agent ] || exec echo 'WARNING (denied)'\nexec \"${3#-nomad-bin=}\" \"$1\" \"$2\"\n"), 0o755))
	t.Setenv("TESTCLUSTER_HOLDOVER", onlyNomad)

	err := run(t.Context(), &screen{out: t.Output(), width: mostWidth})
	must.ErrorContains(t, err, "web is not running")
}

func TestFullSiteDemo(t *testing.T) {
	var out strings.Builder
	err := runSite(t.Context(), &screen{out: &out, width: mostWidth})
	t.Log(&out)
	must.NoError(t, err)
	must.StrContains(t, out.String(), "10 till-1")
}
