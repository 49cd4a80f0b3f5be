// Package status is what operators see. The [Reader] works out which task runs
// on what data, the [Announcer] tells of changes, and the [Journal] records
// outages.
package status
