// Package scenario is what the packages in e2e/ share. A scenario runs real
// nomad, vault and consul binaries, and is judged by PIDs and rendered files.
//
// It starts a cluster of its own with [StartCluster], runs jobs, causes a fault,
// and checks each [Condition] with [Eventually] or [Consistently].
// [RideOutOutage] is a short example.
//
// Each package's TestMain calls [Main], and each test calls t.Parallel. Slow
// scenarios are named TestFull… and live in files with the build tag "full". A
// failed test prints the end of each agent's log; `go test -artifacts` keeps all
// of it.
//
// All packages run side by side, and a test waits for its turn in [TakeSlot]. A
// long test calls [StartFirst], and a step with a tight time limit runs in
// [Quietly].
package scenario
