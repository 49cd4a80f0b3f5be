package command

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

const (
	timelineCells = 60
	// timelineOutages keeps one old outage from squeezing the rest into a cell.
	timelineOutages = 20
)

// timeline returns a header and one bar for each upstream. The shortest outage
// still fills a cell. It must be given at least one.
func timeline(outages []structs.Outage, now time.Time) []row {
	outages = outages[max(len(outages)-timelineOutages, 0):]

	// After a step of the clock, outages may be out of order or in the future.
	from, to := outages[0].Start.Unix(), now.Unix()
	for _, o := range outages {
		from, to = min(from, o.Start.Unix()), max(to, o.Start.Unix()+o.Seconds)
	}
	cell := func(at int64) int64 { return min((at-from)*timelineCells/max(to-from, 1), timelineCells-1) }

	bars := map[string][]byte{}
	for _, o := range outages {
		name := structs.UpstreamName(o.Kind, o.Name)
		if bars[name] == nil {
			bars[name] = bytes.Repeat([]byte("."), timelineCells)
		}
		start := o.Start.Unix()
		for i := cell(start); i <= cell(start+max(o.Seconds, 0)); i++ {
			if !o.Drill {
				bars[name][i] = '#'
			} else if bars[name][i] != '#' { // a drill never hides a real outage
				bars[name][i] = 'd'
			}
		}
	}

	left, right := formatTime(time.Unix(from, 0)), formatTime(time.Unix(to, 0))
	rows := []row{{"Upstream", fmt.Sprintf("%s%*s", left, timelineCells-len(left), right)}}
	for _, name := range slices.Sorted(maps.Keys(bars)) {
		rows = append(rows, row{name, string(bars[name])})
	}
	return rows
}
