package durable

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"
)

// written counts the bytes that this process writes during do, so a test that
// uses it cannot be parallel.
func written(t *testing.T, do func()) int {
	count := func() int {
		text, err := os.ReadFile("/proc/self/io")
		must.NoError(t, err)
		n, err := strconv.Atoi(string(regexp.MustCompile(`wchar: (\d+)`).FindSubmatch(text)[1]))
		must.NoError(t, err)
		return n
	}
	before := count()
	do()
	return count() - before
}

func TestASmallChangeIsASmallWrite(t *testing.T) {
	for name, beside := range map[string]struct {
		count, size, pages int
		deleted            bool
	}{
		"alone":                        {pages: 3},
		"beside 3 of 10 kB":            {count: 3, size: 10_000, pages: 4},
		"beside 8 of 1 MB":             {count: 8, size: 1e6, pages: 4},
		"beside 1,000 of 2 kB":         {count: 1000, size: 2000, pages: 5},
		"after 32 of 1 MB are deleted": {count: 32, size: 1e6, pages: 3, deleted: true},
	} {
		var each int
		synctest.Test(t, func(t *testing.T) {
			table := NewTable[string](Open(options(t, t.TempDir(), "key")), "things")
			defer table.Close()
			for i := range beside.count {
				table.Set(strconv.Itoa(i), strings.Repeat("x", beside.size))
			}
			table.Set("small", "new")
			must.True(t, table.Sync())
			table.Keep(func(name, _ string) bool { return name == "small" || !beside.deleted })
			time.Sleep(10 * time.Minute)

			const changes = 10
			each = written(t, func() {
				for i := range changes {
					table.Set("small", fmt.Sprintf("%03d", i))
					must.True(t, table.Sync())
				}
			}) / changes
		})
		t.Logf("%s: %d KiB", name, each>>10)
		test.LessEq(t, beside.pages, each/os.Getpagesize(), test.Sprint(name))
	}
}

func TestErasingAddsLittleToAQuietHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := NewTable[string](Open(options(t, t.TempDir(), "key")), "things")
		defer table.Close()
		for i := range 8 {
			table.Set(strconv.Itoa(i), strings.Repeat("x", 1e6))
		}
		time.Sleep(10 * time.Minute)
		must.Less(t, os.Getpagesize(), written(t, func() { time.Sleep(time.Hour) }))

		hour := written(t, func() {
			for i := range 60 {
				table.Set("clock", strconv.Itoa(i))
				time.Sleep(time.Minute)
			}
		})
		t.Logf("%d KiB", hour>>10)
		must.LessEq(t, 60*5*os.Getpagesize(), hour)
	})
}
