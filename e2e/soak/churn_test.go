//go:build full

package soak

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/tally"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// churned is how many queries get a new name at each renaming.
const churned = 5

// churningTemplate reads the variables that "names" points at. Each holds the number
// of its renaming.
var churningTemplate = cluster.Template{ChangeMode: "noop", Text: fmt.Sprintf(
	`{{ with nomadVar "names" }}{{ $names := .value }}{{ range $i := loop %d }}`+
		`{{ with nomadVar (printf "churn/%%s/%%d" $names $i) }}{{ .value }} {{ end }}{{ end }}{{ end }}`, churned)}

// churn renames the churning queries.
func (s *soak) churn() {
	s.unlock(structs.KindNomad)
	s.names++
	s.logf("churn to renaming %d", s.names)
	items := map[string]string{"value": strconv.Itoa(s.names)}
	for i := range churned {
		s.persist(func() error { return s.PutVariable(s.ctx, fmt.Sprintf("churn/%d/%d", s.names, i), items) })
	}
	s.persist(func() error { return s.PutVariable(s.ctx, "names", items) })
}

// awaitsNewNames reports whether the task may be asking what was never cached.
func (s *soak) awaitsNewNames(t *task) bool { return t.job.churns && t.names != s.names }

// checkChurn demands a whole file from one renaming, and none older than the last.
func (s *soak) checkChurn(t *task) {
	if !t.job.churns || !t.wanted() {
		return
	}
	values := strings.Fields(t.Rendered(1))
	if len(values) == 0 {
		return
	}
	names, _ := strconv.Atoi(values[0]) // 0 is no renaming's number
	if names < max(t.names, 1) || !slices.Equal(values, slices.Repeat(values[:1], churned)) {
		s.broken(t, "has wrong values from its renamed queries: %v after %d", values, t.names)
	}
	if t.names != 0 && names > t.names {
		s.judged(tally.Churn, t)
	}
	t.names = names
}
