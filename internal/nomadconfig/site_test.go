package nomadconfig

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

var siteSecret = strings.Repeat(secret, 5)

func inSite(t *testing.T, key, more string) (_ input, keyFile string) {
	keyFile = writeFile(t, filepath.Join(t.TempDir(), "site.key"), key)
	return files(base, fmt.Sprintf("client {\n template {\n stale_site = \"shop\"\n stale_site_key_file = %q\n%s\n}\n}", keyFile, more)), keyFile
}

func TestASiteIsReadWithItsDefaults(t *testing.T) {
	in, keyFile := inSite(t, siteSecret, `stale_site_join = " till-1,10.0.0.6:4650, fd00::1,[fd00::2]:1,"`)
	c := in.load(t)
	must.Eq(t, Site{
		Name: "shop", KeyFile: keyFile, Secrets: [][]byte{[]byte(siteSecret)}, Port: 4649, Silence: 30 * time.Second,
		Join: []string{"till-1:4649", "10.0.0.6:4650", "[fd00::1]:4649", "[fd00::2]:1"},
	}, c.Site)
	must.StrContains(t, describe(c), "till-1:4649")
	must.StrNotContains(t, describe(c), secret)
}

func TestASiteKeyIsTheSameHoweverItWasSaved(t *testing.T) {
	wide := "\xff\xfe" + strings.Join(strings.Split(siteSecret+"\r\n", ""), "\x00") + "\x00"
	binary := strings.Repeat("\x80\n", 16)
	for saved, want := range map[string][]string{
		siteSecret + "\n": {siteSecret}, "\xef\xbb\xbf" + siteSecret + " \r\n\r\n": {siteSecret}, wide: {siteSecret},
		siteSecret + "\r\n" + siteSecret + "2": {siteSecret, siteSecret + "2"}, binary: {binary},
	} {
		in, _ := inSite(t, saved, "")
		var got []string
		for _, line := range in.load(t).Site.Secrets {
			got = append(got, string(line))
		}
		must.Eq(t, want, got)
	}
}

func TestABadSiteIsRefusedWithTheFix(t *testing.T) {
	for _, c := range []struct {
		key, more string
		spoil     func(keyFile string) error
		want      string
	}{
		{secret, "", nil, "at least 32 bytes"},
		{"", "", nil, "head -c 32"},
		{strings.Repeat(siteSecret+"\n", 3), "", nil, "or two during a rotation"},
		{siteSecret, "", os.Remove, "no such file"},
		{siteSecret, "", func(path string) error { return os.Chmod(path, 0o644) }, "chmod 600"},
		{siteSecret, `stale_site_key_file = ""`, nil, "needs stale_site_key_file"},
		{siteSecret, `stale_site_address = "0.0.0.0"`, nil, "by which peers reach"},
		{siteSecret, `stale_site_address = "10.0.0.1:70000"`, nil, "by which peers reach"},
		{siteSecret, `stale_site_join = "a b"`, nil, "with commas"},
		{siteSecret, `stale_site_join = ["a"]`, nil, "a string"},
	} {
		in, keyFile := inSite(t, c.key, c.more)
		if c.spoil != nil {
			must.NoError(t, c.spoil(keyFile))
		}
		_, err := in.tryLoad(t)
		must.ErrorContains(t, err, c.want)
		must.StrNotContains(t, err.Error(), secret)
	}
}
