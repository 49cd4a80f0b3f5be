package site

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestTemplatesFollowTheNodesOwnServicesOffline(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{})
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	lone := scenario.Backend("lone", "lone.test", "x")
	lone.TaskServices = []string{"lone"}
	backends := scenario.RunJobs(t, client, scenario.Backend("a", "a.test", "x"), scenario.Backend("b", "b.test"), scenario.Backend("c", "c.test", "x", "y"), lone)
	scenario.Eventually(t, scenario.Patience, scenario.NomadCatalogIs(c, "web", "web", "web", "lone"))

	const whole = `{{ range nomadService "web" }}{{ . | toJSON }}{{ end }}`
	const choices = `{{ range $key := "k1,k2,k3,k4,k5,k6" | split "," }}{{ range nomadService 1 $key "web" }}{{ .Address }} {{ end }}{{ end }}`
	const nested = `{{ range nomadServices }}{{ .Name }}:{{ range .Tags }}{{ . }}{{ end }}:{{ len (nomadService .Name) }} {{ end }}`
	texts := []string{whole + choices + nested, addressesOf(`"web"`), addressesOf(`"y.web"`), nested}
	frozenJob := balancer("frozen", texts...)
	frozenJob.Meta = map[string]string{structs.MetaStaleSite: "false"}
	tasks := scenario.RunJobs(t, client, balancer("follows", texts...), frozenJob)
	follows, frozen := tasks[0], tasks[1]
	must.Eq(t, frozen.Rendered(0), follows.Rendered(0))

	scenario.CutAndNotice(t, c, client)
	stays := renderNoMore(frozen)
	scenario.Crash(t, backends[2], backends[3])
	scenario.Eventually(t, scenario.Patience, lists(1, "a.test b.test", follows), lists(2, "", follows), lists(3, "web:x:2", follows))
	scenario.Eventually(t, scenario.Patience, lists(1, "a.test b.test c.test", follows), lists(2, "c.test", follows), lists(3, "lone:x:1 web:xy:3", follows))
	scenario.Eventually(t, scenario.Patience, func() error { return scenario.Rendered(frozen.Rendered(0), follows)() }, scenario.Running(2, backends[2:]...))
	scenario.Crash(t, backends[2], backends[3])
	scenario.Eventually(t, scenario.Patience, lists(1, "a.test b.test", follows), lists(3, "web:x:2", follows), scenario.TasksAre(t, client, structs.StateStale, follows))
	scenario.MustPrint(t, scenario.Holdover(t, client, "alloc", "status", follows.AllocID), 0, `nomadService "web" \(1 instance added, changed or removed at the site\) stale`)
	must.NoError(t, stays())

	// The frozen task now gets the servers' own answer, which is the measure.
	scenario.Consistently(t, 2*time.Second, scenario.Running(1, follows))
	settled := renderNoMore(follows)
	must.NoError(t, client.Restart(t.Context(), syscall.SIGKILL))
	scenario.Consistently(t, 3*time.Second, settled)
	c.Links().Flow()
	scenario.Eventually(t, scenario.Patience, scenario.Rendered(follows.Rendered(0), frozen), scenario.UpstreamsAre(t, client, structs.UpstreamUp, structs.KindNomad))
	must.NoError(t, settled())

	scenario.RunJob(t, client, scenario.Backend("d", "d.test"))
	scenario.Eventually(t, 10*time.Second, lists(1, "a.test b.test d.test", follows, frozen), func() error { return scenario.Rendered(frozen.Rendered(0), follows)() })
}

// The task has never asked for the name, so nothing is cached for it.
func TestAServiceThatFirstAppearsOfflineJoinsTheList(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{})
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	late := scenario.Backend("late", "late.test")
	edit := late.Edit
	late.Edit = func(job *api.Job) {
		edit(job)
		job.TaskGroups[0].RestartPolicy.Delay = new(12 * time.Second)
	}
	task := scenario.RunJob(t, client, late)
	scenario.Crash(t, task)
	scenario.Eventually(t, scenario.Patience, scenario.NomadCatalogIs(c))
	follows := scenario.RunJob(t, client, balancer("follows", fmt.Sprintf(`all {{ range nomadServices }}%s{{ end }}`, addressesOf(".Name"))))
	scenario.CutAndNotice(t, c, client)
	must.NoError(t, lists(0, "all", follows)())
	scenario.Eventually(t, scenario.Patience, lists(0, "all late.test", follows))
}
