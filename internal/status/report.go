package status

import (
	"cmp"
	"context"
	"encoding/json"
	"reflect"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/templates"
	"github.com/nomad-holdover/holdover/internal/wait"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// A Report is the part of a task's forecast that the servers cannot work out from
// its job. Nothing in it changes as time passes or as credentials are renewed, so
// it is sent once. Most tasks that use no Vault have none.
type Report struct {
	// First is the loss that an outage would bring first.
	First structs.Endurance `json:",omitzero"`
	// Due is the first loss in an outage that is under way.
	Due Due `json:",omitzero"`
	// LimitSeconds is the stale limit that binds the task, if that is not its
	// AssumedLimit. It is zero for none.
	LimitSeconds *int64 `json:",omitempty"`

	Warnings []structs.Warning `json:",omitempty"`
}

// AssumedLimit is the stale limit that a task has as far as its job and its node's
// meta show, or zero. The node reports a task for which the forecast finds another.
func AssumedLimit(p policy.Policy, use templates.Use) time.Duration {
	if !p.StaleOK || !use.Opaque && len(use.Calls) == 0 {
		return 0
	}
	return p.Limit
}

// Due is a loss with a date, which may be past.
type Due struct {
	Cause   structs.Cause
	Subject string `json:",omitempty"`
	At      time.Time
}

// ParseReport returns an empty Report for text that is none.
func ParseReport(text string) (report Report) {
	if json.Unmarshal([]byte(text), &report) != nil {
		return Report{}
	}
	return report
}

func (r Report) text() string {
	encoded, _ := json.Marshal(r) // of our own plain types
	if string(encoded) == "{}" {
		return ""
	}
	return string(encoded)
}

// alike allows for a date that is worked out anew at each reading, and that follows
// the present once it has passed.
func (r Report) alike(old Report, now time.Time) bool {
	if r.Due.At.Sub(old.Due.At).Abs() < blip || !r.Due.At.After(now) && !old.Due.At.After(now) {
		r.Due.At = old.Due.At
	}
	return reflect.DeepEqual(r, old)
}

// Reports delivers reports to the servers.
type Reports interface {
	SetReport(allocID, task, text string)
	// Report returns the last one that was set, also in an earlier run.
	Report(allocID, task string) string
}

// Reporter keeps the servers' copy of each task's Report current, for the fleet.
type Reporter struct {
	Reader   *Reader
	Reports  Reports
	Warnings func() []structs.Warning // all that the status has
}

// Run reports until ctx ends. A change must be seen twice running, so a blip sends nothing.
func (p *Reporter) Run(ctx context.Context) {
	var last map[servicecache.Owner]Report
	for pause := blip; wait.For(ctx, pause); {
		// Reading thousands of queries must not take much of a core.
		answers, _ := p.Reader.Cache.Size()
		pause = min(blip*time.Duration(1+answers/answersPerDelay), time.Minute)
		reports := p.read()
		now := p.Reader.Clock.Wall(p.Reader.Clock.Now())
		for owner, report := range reports {
			before, seen := last[owner]
			if seen && report.alike(before, now) && !report.alike(ParseReport(p.Reports.Report(owner.AllocID, owner.Task)), now) {
				p.Reports.SetReport(owner.AllocID, owner.Task, report.text())
			}
		}
		last = reports
	}
}

// unreported are the warnings that the fleet shows in another way, or that arise
// only while the servers are away.
var unreported = []Warning{noLostAfter, renderBlocked, taskDenied, taskFailed, notRunning, rebootWithheld, overridden, frozen, stopped}

func (p *Reporter) read() map[servicecache.Owner]Report {
	r := p.Reader
	warnings := map[string][]structs.Warning{} // by allocation
	for _, w := range p.Warnings() {
		if !slices.ContainsFunc(unreported, func(kind Warning) bool { return kind.is(w) }) {
			warnings[w.AllocID] = append(warnings[w.AllocID], w)
		}
	}
	tasks := r.foresee()
	slices.SortStableFunc(tasks, func(a, b Task) int { return cmp.Compare(a.AllocID, b.AllocID) })
	reports, shared, now := map[servicecache.Owner]Report{}, r.labels(servicecache.Owner{}), r.Clock.Wall(r.Clock.Now())
	for _, t := range tasks {
		started := r.startedTask(t)
		if started == nil {
			continue
		}
		report := reportOf(slices.Concat(t.losses, r.gapLosses(t, shared)), now)
		if limit := limitAmong(t.losses); limit != AssumedLimit(started.Policy, started.Templates) {
			report.LimitSeconds = new(seconds(limit))
		}
		// The first task carries its allocation's warnings, and the very first the node's.
		report.Warnings = slices.Concat(warnings[""], warnings[t.AllocID])
		delete(warnings, "")
		delete(warnings, t.AllocID)
		reports[ownerOf(t)] = report
	}
	return reports
}

func reportOf(losses []loss, now time.Time) (report Report) {
	for _, l := range losses {
		if l.minor || l.cause == structs.CauseLostAfter || l.cause == structs.CauseStaleLimit {
			continue
		}
		// The servers cannot hear of their own outage while it matters.
		if due := l.begun && l.from.Kind != structs.KindNomad || l.credential() && l.in == 0; due && report.Due.Cause == "" {
			report.Due = Due{l.cause, l.named(), now.Add(l.in).UTC().Truncate(time.Second)}
		}
		if e := l.endurance(); report.First.Cause == "" || Sooner(e, report.First) < 0 {
			report.First = e
		}
	}
	return report
}

// limitAmong returns the shortest stale limit, or zero.
func limitAmong(losses []loss) (limit time.Duration) {
	for _, l := range losses {
		if l.cause == structs.CauseStaleLimit && (limit == 0 || l.life < limit) {
			limit = l.life
		}
	}
	return limit
}

// named is the subject, if that is a lease or a certificate.
func (l loss) named() string {
	if l.cause == structs.CauseLease || l.cause == structs.CauseCertificate {
		return withoutData(l.subject)
	}
	return ""
}

// endurance is the time to a loss in an outage that may begin at any moment. Nomad
// renews a token at half its life. A template replaces a certificate, or a lease
// that cannot be renewed further, at about nine tenths.
func (l loss) endurance() structs.Endurance {
	e := structs.Endurance{Cause: l.cause, Subject: l.named(), Seconds: seconds(l.life)}
	if l.credential() {
		// A certificate's life is measured, and differs by a second each time.
		life := l.life.Round(5 * time.Second)
		if e.Seconds, e.MostSeconds = seconds(life/10), seconds(life); l.cause == structs.CauseToken {
			e.Seconds = seconds(life / 2)
		}
	}
	return e
}

// Sooner orders endurances, the shortest first.
func Sooner(a, b structs.Endurance) int {
	return cmp.Or(cmp.Compare(a.Seconds, b.Seconds), cmp.Compare(a.Cause, b.Cause),
		cmp.Compare(a.AllocID, b.AllocID), cmp.Compare(a.Task, b.Task), cmp.Compare(a.Subject, b.Subject))
}
