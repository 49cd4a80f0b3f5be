package revive

import "time"

// This file is what the relay asks, as it answers the client.

// Due returns a channel that is closed soon, if the client needs a new list.
func (r *Reviver) Due() <-chan struct{} { return r.due.Next() }

// WantsList reports whether a revival or a stop waits for the client to take a list.
func (r *Reviver) WantsList() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, rec := range r.table.All() {
		if rec.Phase == dropping && r.dropped[id].IsZero() || rec.Phase == listing && !r.fetched[id] || r.unwantedLocked(id) != nil {
			return true
		}
	}
	return r.StopWaits != nil && r.StopWaits()
}

// UnlessReviving calls do, and reports that it has, unless the allocation is being
// revived. No revival begins meanwhile.
func (r *Reviver) UnlessReviving(id string, do func()) bool {
	defer r.asked.Broadcast()
	r.writing.Lock()
	defer r.writing.Unlock()
	if rec, _ := r.table.Get(id); rec.Phase != idle {
		return false
	}
	do()
	return true
}

// Edits is how a list must differ from the servers' now, by allocation ID.
type Edits struct {
	Omit   []string
	Offer  []string // the list must have these
	Update []string // the client must fetch these again; see Unwanted
}

// Edits returns once its reasons are on disk, since Nomad acts on a list at once.
func (r *Reviver) Edits() (edits Edits) {
	for id, rec := range r.table.All() {
		switch {
		case rec.Phase == dropping:
			edits.Omit = append(edits.Omit, id)
		case rec.Phase == listing:
			edits.Offer = append(edits.Offer, id)
		case r.Unwanted(id) != nil:
			edits.Update = append(edits.Update, id)
		}
	}
	if len(edits.Omit)+len(edits.Offer) > 0 {
		r.table.Sync()
	}
	return edits
}

// Dropped says that the client has taken a list that was made to lack these.
func (r *Reviver) Dropped(omitted []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, id := range omitted {
		if rec, _ := r.table.Get(id); rec.Phase == dropping && r.dropped[id].IsZero() {
			r.dropped[id] = time.Now()
		}
	}
}

// Offered returns the event with which an allocation is to be given to the
// client as new, or "" if it is not being revived.
func (r *Reviver) Offered(id string) (event string) {
	rec, _ := r.table.Get(id)
	switch {
	case rec.Phase != listing:
		return ""
	case rec.ByHand:
		return "Started again by an operator, with the servers away, after " + rec.Cause
	}
	return "Started again with the servers away, after " + rec.Cause
}

// Fetched says that the client has been given these, as Offered or Unwanted has them.
func (r *Reviver) Fetched(ids []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, id := range ids {
		if rec, _ := r.table.Get(id); rec.Phase == listing || rec.Phase == decided {
			r.fetched[id] = true
		}
	}
}

// Outlived reports whether a failure, reported with that sum of restarts, is one
// that the allocation is or was revived from.
func (r *Reviver) Outlived(id string, restarts uint64) bool {
	rec, _ := r.table.Get(id)
	return restarts < rec.Restarts
}
