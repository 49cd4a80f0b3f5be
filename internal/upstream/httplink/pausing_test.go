package httplink

import (
	"context"
	"io"
	"net"
	"net/http"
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

// TCP dials again after 1, 3 and 7 s. A doubt has every parked watch read again, each
// on a new connection.
func TestAProbeThatDialsIntoAStallCastsNoDoubt(t *testing.T) {
	for _, row := range []struct {
		name         string
		first, fresh time.Duration
		doubted      bool
	}{
		{"the first connects first", 4 * time.Second, 3 * time.Second, false},
		{"the stall ends just after the first one's third try", 7 * time.Second, 0, false},
		{"the first never connects", 30 * time.Second, 0, true},
	} {
		t.Run(row.name, func(t *testing.T) {
			simulated(t, func(http.ResponseWriter, *http.Request) {}, func(t *testing.T, r *rig) {
				before := r.View().Epoch
				r.probesAsk.Store(true)
				r.connecting <- row.first
				r.connecting <- row.fresh
				must.True(t, r.Confirm(t.Context()).Up())
				must.Eq(t, row.doubted, r.View().Epoch > before)
				time.Sleep(time.Minute)
			})
		})
	}
}
