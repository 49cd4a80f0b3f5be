// Package status is what operators see. The [Reader] works out which task runs
// on what data and what an outage would cost it, the [Announcer] tells of
// changes, and the [Journal] records outages.
package status
