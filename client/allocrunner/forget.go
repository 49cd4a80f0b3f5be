package allocrunner

// Why is a reason to forget what is kept for an allocation.
type Why int

// The reasons.
const (
	// Ended says that some allocation has ended, or may have changed its policy. The
	// Registry knows which are still to be served.
	Ended Why = iota
	// Purged says that an operator wants nothing stored that could be given to it.
	Purged
	// Revived says that it is about to start again, and to ask for everything anew.
	Revived
)

// Forgetter is the part of anything that keeps something for allocations. An empty
// allocID stands for all.
type Forgetter func(allocID string, why Why)

// Picks reports whether a Forgetter's allocID covers that allocation.
func Picks(allocID, other string) bool { return allocID == "" || allocID == other }

// OnForget adds a Forgetter, and calls it for what ended before this start. It is for
// wiring, and must not be called once in use.
func (r *Registry) OnForget(f Forgetter) {
	r.forgetters = append(r.forgetters, f)
	f("", Ended)
}

// Forget calls every Forgetter, the last one added first: that may still need what an
// earlier one keeps.
func (r *Registry) Forget(allocID string, why Why) {
	if why == Revived {
		r.editTasks(allocID, func(_ *Alloc, t *Task) { t.Fate, t.Marked = Died, false })
	}
	for i := range r.forgetters {
		r.forgetters[len(r.forgetters)-1-i](allocID, why)
	}
}
