// Package version says which build of Holdover this is.
package version

import (
	"runtime/debug"
	"strings"
)

// stamped is set by packaging/build.sh, through the linker's -X flag.
var stamped string

// String returns the version without a leading "v": the one stamped at link
// time, else the one Go derived from the checkout, else "dev".
func String() string {
	var module string
	if info, ok := debug.ReadBuildInfo(); ok {
		module = info.Main.Version
	}
	return choose(stamped, module)
}

func choose(stamped, module string) string {
	for _, v := range []string{stamped, module} {
		if v != "" && v != "(devel)" {
			return strings.TrimPrefix(v, "v")
		}
	}
	return "dev"
}
