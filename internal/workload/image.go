package workload

import "strings"

// AlwaysPulled reports whether Docker's driver asks the registry for an image at
// every start, though the node has it. The task then cannot start offline.
func AlwaysPulled(image string, forcePull bool) bool {
	name := image[strings.LastIndex(image, "/")+1:] // a registry can have a port
	_, tag, tagged := strings.Cut(name, ":")
	switch {
	case forcePull:
		return true
	case strings.Contains(name, "@"):
		return false
	case !tagged:
		return image != "" && !strings.Contains(name, "${") // a variable may hold the tag
	}
	return tag == "latest"
}
