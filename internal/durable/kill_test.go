package durable

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

const (
	victimVariable = "DURABLE_TEST_VICTIM"
	writers        = 4
)

func openBoth(t *testing.T, dir string) (*Table[int], *Log[int]) {
	opts := options(t, dir, "key")
	table := NewTable[int](Open(opts), "counters")
	opts.Path = filepath.Join(dir, "log.db")
	return table, OpenLog[int](opts)
}

// TestSIGKILLLosesNothingThatWasAcknowledged runs itself as the victim, whose
// writers count upwards and print each number once Sync has vouched for it.
func TestSIGKILLLosesNothingThatWasAcknowledged(t *testing.T) {
	if dir := os.Getenv(victimVariable); dir != "" {
		writeUntilKilled(t, dir)
	}
	t.Parallel()
	dir, random, acknowledged := t.TempDir(), rand.New(rand.NewPCG(1, 2)), map[string]int{}
	for range 200 {
		victim := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		victim.Env = append(os.Environ(), victimVariable+"="+dir)
		out, err := victim.StdoutPipe()
		must.NoError(t, err)
		must.NoError(t, victim.Start())

		lines := bufio.NewScanner(out)
		for left := random.IntN(12); lines.Scan(); left-- {
			name, number, _ := strings.Cut(lines.Text(), " ")
			acknowledged[name], err = strconv.Atoi(number)
			must.NoError(t, err)
			if left == 0 {
				time.Sleep(time.Duration(random.IntN(2000)) * time.Microsecond)
				must.NoError(t, victim.Process.Kill())
			}
		}
		must.ErrorContains(t, victim.Wait(), "killed")

		table, log := openBoth(t, dir)
		must.Eq(t, "", table.Health().Lost+log.Health().Lost)
		stored := table.All()
		for _, e := range log.Entries() {
			stored["log"] = e.Record
		}
		for name, number := range acknowledged {
			must.GreaterEq(t, number, stored[name], must.Sprint(name))
		}
		table.Close()
		log.Close()
	}
	must.MapLen(t, writers+1, acknowledged)
}

func writeUntilKilled(t *testing.T, dir string) {
	table, log := openBoth(t, dir)
	for w := range writers {
		go func() {
			name := strconv.Itoa(w)
			for n, _ := table.Get(name); ; n++ {
				if table.Set(name, n); table.Sync() {
					fmt.Println(name, n)
				}
				if w == 0 {
					table.Erase()
				}
			}
		}()
	}
	n, entries := 0, log.Entries()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); n++ {
		for _, e := range entries {
			n = max(n, e.Record)
		}
		position := log.Append(n)
		for _, e := range entries {
			log.Remove(e.Position)
		}
		if entries = []Entry[int]{{position, n}}; log.Sync() {
			fmt.Println("log", n)
		}
	}
	os.Exit(1) // nobody killed us
}
