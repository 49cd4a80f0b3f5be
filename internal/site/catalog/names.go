package catalog

import (
	"maps"
	"slices"
)

// Names is the list of a namespace's services: the sorted tags of each, by name.
type Names map[string][]string

// MergeNames applies a view to the list that the servers gave at that index.
//
// The list names no instances, so a removal can be applied only where known has
// all of that service's.
func MergeNames(names Names, namespace string, index uint64, view View, known func(name string) (Answer, bool)) Names {
	merged, touched := Names{}, map[string]bool{}
	maps.Copy(merged, names)
	for _, r := range view.Records {
		if r.Namespace == namespace && r.News(index) && r.ServiceName != "" {
			if !r.Removed {
				merged[r.ServiceName] = union(merged[r.ServiceName], r.Tags)
			}
			touched[r.ServiceName] = true
		}
	}
	for name := range touched {
		answer, ok := known(name)
		if !ok {
			continue
		}
		// The answer may have the write already, while the list has yet to follow.
		delete(merged, name)
		for _, s := range Merge(answer, View{Records: view.Records}, nil).Services {
			merged[name] = union(merged[name], s.Tags)
		}
	}
	return merged
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}
