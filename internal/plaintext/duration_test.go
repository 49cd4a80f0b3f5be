package plaintext

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func TestLengthsMayHaveDays(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "0d": 0, "90s": 90 * time.Second, "14d": 336 * time.Hour, "1d12h": 36 * time.Hour, "1.5d": 36 * time.Hour,
		"1d0.5h1s": 24*time.Hour + 30*time.Minute + time.Second, "106751d": 106751 * 24 * time.Hour,
	} {
		got, err := ParseDuration(text)
		must.NoError(t, err, must.Sprint(text))
		must.Eq(t, want, got, must.Sprint(text))
	}
}

func TestWhatIsNotALength(t *testing.T) {
	for _, text := range []string{"", "d", ".d", "14", "-1s", "-1d", "1d-1h", "1d12", "12h1d", "1d1d", "2w", "14 d", "14days", "106752d", "106751d24h"} {
		_, err := ParseDuration(text)
		must.ErrorContains(t, err, "such as", must.Sprint(text))
	}
}
