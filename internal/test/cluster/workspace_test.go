package cluster

import (
	"context"
	"errors"
	"testing"

	"github.com/shoenig/test/must"
)

// orphanIn leaves a process in a new workspace whose parent has exited, as an
// executor's does.
func orphanIn(t *testing.T) *workspace {
	space, err := newWorkspace()
	must.NoError(t, err)
	t.Cleanup(func() { must.NoError(t, space.close()) })

	agent, err := (&Cluster{Dir: space.dir}).newAgent("c1")
	must.NoError(t, err)
	must.NoError(t, agent.launch(nil, "/bin/sh", "-c", "sleep 600 & exit 3"))
	code, err := agent.Wait(t.Context())
	must.NoError(t, err)
	must.Eq(t, 3, code)
	mustHaveOrphan(t, space)
	return space
}

func mustHaveOrphan(t *testing.T, space *workspace) {
	must.NoError(t, poll(t.Context(), "the orphan", func(context.Context) error {
		if len(ownedPIDs(space.dir)) != 1 {
			return errors.New("it is not there")
		}
		return nil
	}))
}

func TestCloseEndsOnlyItsOwnProcesses(t *testing.T) {
	t.Parallel()
	ours, theirs := orphanIn(t), orphanIn(t)
	must.SliceEmpty(t, ownedPIDs(ours.dir+"/c"), must.Sprint("c must not own what c1 does"))

	must.NoError(t, ours.close())
	must.SliceEmpty(t, ownedPIDs(ours.dir))
	must.DirNotExists(t, ours.dir)
	mustHaveOrphan(t, theirs)
}

func TestJanitorCleansUpAfterItsParent(t *testing.T) {
	t.Parallel()
	space := orphanIn(t)

	must.NoError(t, space.alive.Close()) // all that the janitor sees of our death
	must.NoError(t, space.janitor.Wait())
	must.SliceEmpty(t, ownedPIDs(space.dir))
	must.DirNotExists(t, space.dir)
}
