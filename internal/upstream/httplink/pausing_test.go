package httplink

import (
	"context"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"
)

// A probe hesitates for four round trips, which past 2.5 s is more than Vault waits for a header.
func TestAProbeThatHesitatesGetsAConnectionThatIsStillOpen(t *testing.T) {
	for pause, wantDials := range map[time.Duration]int{time.Second: 1, 12 * time.Second: 2} {
		synctest.Test(t, func(t *testing.T) {
			dials := 0
			dial := func(context.Context, string, string) (net.Conn, error) {
				dials++
				ours, vaults := net.Pipe()
				go func() {
					defer vaults.Close()
					_ = vaults.SetDeadline(time.Now().Add(10 * time.Second))
					_, _ = io.Copy(io.Discard, vaults)
				}()
				return ours, nil
			}
			conn, err := pausing(dial, func(time.Time) error {
				time.Sleep(pause)
				return nil
			})(t.Context(), "tcp", "vault")
			must.NoError(t, err)
			defer conn.Close()
			_, err = io.WriteString(conn, "HEAD")
			must.NoError(t, err)
			must.Eq(t, wantDials, dials)
		})
	}
}
