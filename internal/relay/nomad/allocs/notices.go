package allocs

import (
	"maps"
	"slices"
	"time"
)

// A notice is a task event that says which control the task is under. Later
// events do not push it out, since the fleet's status is read from it.

// Notice sets a task's notice on a topic, unless it says that already.
func (u *Updates) Notice(allocID, task, topic, eventType, message string, details ...string) {
	h, _ := u.history.Get(allocID)
	if old := h.Notices[task][topic]; old.Type == eventType && old.Message == message {
		return
	}
	u.editHistory(allocID, func(h *history) {
		all, ofTask := map[string]map[string]event{}, map[string]event{}
		maps.Copy(all, h.Notices)
		maps.Copy(ofTask, all[task])
		ofTask[topic], all[task] = event{eventType, message, time.Now().UnixNano(), details}, ofTask
		h.Notices, h.Added = all, h.Added+1
	})
}

// HasNotice reports whether a task has ever had a notice on a topic.
func (u *Updates) HasNotice(allocID, task, topic string) bool {
	h, _ := u.history.Get(allocID)
	return h.Notices[task][topic].Type != ""
}

// of returns our events and notices for a task.
func (h history) of(task string) []event {
	return slices.AppendSeq(slices.Clip(h.Events[task]), maps.Values(h.Notices[task]))
}
