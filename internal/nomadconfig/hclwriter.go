package nomadconfig

import (
	"fmt"
	"strconv"
	"strings"
)

// An hclWriter builds a configuration file, and is the one place that quotes.
type hclWriter struct {
	strings.Builder
	depth int
}

func (w *hclWriter) line(format string, args ...any) {
	w.WriteString(strings.Repeat("  ", w.depth) + fmt.Sprintf(format, args...) + "\n")
}

func (w *hclWriter) block(name string, body func()) {
	w.line("%s {", name)
	w.depth++
	body()
	w.depth--
	w.line("}")
}

// text leaves out an empty value, which would override nothing.
func (w *hclWriter) text(key, value string) {
	if value != "" {
		w.line("%s = %s", key, quote(value))
	}
}

// quote also escapes "${", after which HCL would stop reading escapes and look for a "}".
func quote(s string) string {
	return strings.ReplaceAll(strconv.Quote(s), "${", `\u0024{`)
}
