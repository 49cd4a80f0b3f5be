// Package allocs handles the client's calls about its allocations.
//
// The [Watch] follows which of them the servers give this node, and [Updates]
// carries the client's reports back. A [Replay] stands in for the servers' list
// after a reboot, and [Offline] answers an operator on a node that is cut off.
package allocs
