package badlinks

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func TestASlowReconnectFailsAndLuckDoesNot(t *testing.T) {
	seconds := func(each ...int) (delays []delay) {
		for _, s := range each {
			delays = append(delays, delay(time.Duration(s)*time.Second))
		}
		return delays
	}
	const roundTrip = 4 * time.Second
	must.EqError(t, judgeReconnect(seconds(57), seconds(42), roundTrip), "the best reconnect took 57.0 s, and stock's 42.0 s")
	must.Error(t, judgeReconnect(seconds(29), seconds(22), 2*time.Second))
	must.Error(t, judgeReconnect(seconds(57, 57, 57), seconds(61, 42), roundTrip), must.Sprint("stock paused for long once"))

	must.NoError(t, judgeReconnect(seconds(42), seconds(32), roundTrip), must.Sprint("stock did not pause"))
	must.NoError(t, judgeReconnect(seconds(55, 35), seconds(32), roundTrip), must.Sprint("Holdover was unlucky once"))
	must.NoError(t, judgeReconnect(seconds(57, 58, 59), seconds(60, 61, 62), roundTrip), must.Sprint("both were slow"))
}
