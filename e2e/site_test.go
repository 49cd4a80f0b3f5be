package e2e

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestTemplatesFollowTheNodesOwnServicesOffline(t *testing.T) {
	t.Parallel()
	c := startCluster(t, cluster.Options{})
	client := startHoldover(t, c, cluster.ClientOptions{})
	lone := backend("lone", "lone.test", "x")
	lone.TaskServices = []string{"lone"}
	backends := runJobs(t, client, backend("a", "a.test", "x"), backend("b", "b.test"), backend("c", "c.test", "x", "y"), lone)
	eventually(t, patience, nomadCatalogIs(c, "web", "web", "web", "lone"))

	const whole = `{{ range nomadService "web" }}{{ . | toJSON }}{{ end }}`
	const choices = `{{ range $key := "k1,k2,k3,k4,k5,k6" | split "," }}{{ range nomadService 1 $key "web" }}{{ .Address }} {{ end }}{{ end }}`
	const nested = `{{ range nomadServices }}{{ .Name }}:{{ range .Tags }}{{ . }}{{ end }}:{{ len (nomadService .Name) }} {{ end }}`
	texts := []string{whole + choices + nested, addressesOf(`"web"`), addressesOf(`"y.web"`), nested}
	frozenJob := balancer("frozen", texts...)
	frozenJob.Meta = map[string]string{structs.MetaStaleSite: "false"}
	tasks := runJobs(t, client, balancer("follows", texts...), frozenJob)
	follows, frozen := tasks[0], tasks[1]
	must.Eq(t, frozen.Rendered(0), follows.Rendered(0))

	cutAndNotice(t, c, client)
	stays := renderNoMore(frozen)
	crash(t, backends[2], backends[3])
	eventually(t, patience, lists(1, "a.test b.test", follows), lists(2, "", follows), lists(3, "web:x:2", follows))
	eventually(t, patience, lists(1, "a.test b.test c.test", follows), lists(2, "c.test", follows), lists(3, "lone:x:1 web:xy:3", follows))
	eventually(t, patience, func() error { return rendered(frozen.Rendered(0), follows)() }, running(2, backends[2:]...))
	crash(t, backends[2], backends[3])
	eventually(t, patience, lists(1, "a.test b.test", follows), lists(3, "web:x:2", follows), tasksAre(t, client, structs.StateStale, follows))
	mustPrint(t, holdover(t, client, "alloc", "status", follows.AllocID), 0, `nomadService "web": 1 changed, 0 hidden by the site`)
	must.NoError(t, stays())

	// The frozen task now gets the servers' own answer, which is the measure.
	consistently(t, 2*time.Second, running(1, follows))
	settled := renderNoMore(follows)
	must.NoError(t, client.Restart(t.Context(), syscall.SIGKILL))
	consistently(t, 3*time.Second, settled)
	c.Links().Flow()
	eventually(t, patience, rendered(follows.Rendered(0), frozen), upstreamsAre(t, client, structs.UpstreamUp, structs.KindNomad))
	must.NoError(t, settled())

	runJob(t, client, backend("d", "d.test"))
	eventually(t, 10*time.Second, lists(1, "a.test b.test d.test", follows, frozen), func() error { return rendered(frozen.Rendered(0), follows)() })
}

// The task has never asked for the name, so nothing is cached for it.
func TestAServiceThatFirstAppearsOfflineJoinsTheList(t *testing.T) {
	t.Parallel()
	c := startCluster(t, cluster.Options{})
	client := startHoldover(t, c, cluster.ClientOptions{})
	late := backend("late", "late.test")
	edit := late.Edit
	late.Edit = func(job *api.Job) {
		edit(job)
		job.TaskGroups[0].RestartPolicy.Delay = new(12 * time.Second)
	}
	task := runJob(t, client, late)
	crash(t, task)
	eventually(t, patience, nomadCatalogIs(c))
	follows := runJob(t, client, balancer("follows", fmt.Sprintf(`all {{ range nomadServices }}%s{{ end }}`, addressesOf(".Name"))))
	cutAndNotice(t, c, client)
	must.NoError(t, lists(0, "all", follows)())
	eventually(t, patience, lists(0, "all late.test", follows))
}
