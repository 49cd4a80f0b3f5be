package secretdirs

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// Running returns those of the allocations that some process names.
//
// Nomad's state cannot say: it has "running" after a power cut too. Nor can the
// time of boot, on a board whose clock is set later.
func Running(ids []string) (running []string, err error) {
	processes, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	namespaces := map[string]bool{}
	for _, process := range processes {
		if _, err := strconv.Atoi(process.Name()); err != nil {
			continue
		}
		// A task has the ID in its environment, but may overwrite that, as nginx
		// does. Its executor has it in an argument, and a container in its mounts.
		proc := filepath.Join("/proc", process.Name())
		traces := read(proc, "environ") + read(proc, "cmdline")
		if namespace, _ := os.Readlink(filepath.Join(proc, "ns", "mnt")); namespace == "" || !namespaces[namespace] {
			namespaces[namespace] = true
			traces += bindSources(read(proc, "mountinfo"))
		}
		for _, id := range ids {
			if strings.Contains(traces, id) {
				running = append(running, id)
			}
		}
	}
	slices.Sort(running)
	return slices.Compact(running), nil
}

// bindSources returns the directories that are mounted elsewhere. Mount points
// would not do: those of an interrupted Restore are among them.
func bindSources(table string) string {
	mounts, _ := mountinfo.GetMountsFromReader(strings.NewReader(table), nil) // the kernel's own text
	var sources strings.Builder
	for _, mount := range mounts {
		sources.WriteString(mount.Root + "\n")
	}
	return sources.String()
}

// read returns "" for a process that has just exited.
func read(proc, file string) string {
	content, _ := os.ReadFile(filepath.Join(proc, file))
	return string(content)
}
