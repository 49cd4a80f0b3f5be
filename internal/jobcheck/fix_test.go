package jobcheck

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/text/encoding/unicode"

	"github.com/nomad-holdover/holdover/internal/test/programs"
)

// In these jobs, «old|new» marks what -fix changes.
var marked = regexp.MustCompile(`«([^|]*)\|([^»]*)»`)

func jobOf(group string) string {
	return "# café\njob \"web\" {\n  type=\"service\"   // as typed\n  group \"g\" {" + group +
		"    task \"t\" {\n      driver = \"docker\"\n    }\n  }\n}"
}

const (
	bothSettings = "      lost_after = \"72h\"\n      replace    = false\n"
	newBlock     = "    disconnect {\n" + bothSettings + "    }\n"
)

func fixFile(t *testing.T, path string) (Fixed, error) {
	t.Helper()
	loader := offline(t, "")
	loader.NomadBin = programs.Path(t, programs.Nomad)
	job, err := loader.Load(t.Context(), Input{Name: path})
	must.NoError(t, err)
	return loader.Fix(t.Context(), job, DefaultOutage)
}

func writeJob(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func mustHold(t *testing.T, path, want string) {
	t.Helper()
	text, err := os.ReadFile(path)
	must.NoError(t, err)
	must.Eq(t, want, string(text))
}

func TestFixChangesNothingElse(t *testing.T) {
	t.Parallel()
	plain := jobOf(" # the group\n«|" + newBlock + "\n»    # the task\n")
	crlf := strings.ReplaceAll(plain, "\n", "\r\n")
	for name, job := range map[string]string{
		"no block":       plain,
		"CRLF and a BOM": "\uFEFF" + crlf,
		"UTF-16":         crlf,
		"tabs":           regexp.MustCompile(`(?m)(^|[|»])( +)`).ReplaceAllStringFunc(plain, strings.NewReplacer("  ", "\t").Replace),
		"below count":    jobOf("\n    count = 2 /* a\n b */\n«|\n" + newBlock + "»\n"),
		"an open block":  jobOf("\n    disconnect { # why\n«|      lost_after = \"72h\"\n»      replace = true\n    }\n"),
		"on one line":    jobOf("\n    disconnect {« replace = true |\n      lost_after = \"72h\"\n      replace = true\n    »} # why\n"),
		"an empty block": jobOf("\n    disconnect {«|\n" + bothSettings + "    »}\n"),
		"the old key":    jobOf("\n«|    disconnect {\n      lost_after = \"100h\"\n    }\n\n»    «max_client_disconnect = \"100h\" |»# why\n"),
		"both old keys":  jobOf("\n«    max_client_disconnect = \"1h\"\n    prevent_reschedule_on_lost = true\n|" + newBlock + "\n»"),
		"two groups":     jobOf("\n«|" + newBlock + "\n»    task \"a\" {}\n  }\n  group \"h\" {\n«|" + newBlock + "\n»"),
	} {
		t.Run(name, func(t *testing.T) {
			before, after := marked.ReplaceAllString(job, "$1"), marked.ReplaceAllString(job, "$2")
			if name == "UTF-16" {
				encoder := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder()
				before, _ = encoder.String(before)
				after, _ = encoder.String(after)
			}
			path := writeJob(t, "a.nomad", before)
			fixed, err := fixFile(t, path)
			must.NoError(t, err)
			must.SliceEmpty(t, fixed.Left)
			mustHold(t, path, after)
			must.StrNotContains(t, summary(Check(fixed.Job, byDefault)), "lost-after")
		})
	}
}

func TestFixLeavesWhatItsAuthorMeant(t *testing.T) {
	t.Parallel()
	for want, job := range map[string]string{
		"asks for it to be stopped": jobOf("\nstop_after_client_disconnect = \"1h\"\n"),
		"already sets lost_after":   jobOf("\ndisconnect { lost_after = \"0s\" }\n"),
		"comes from a variable":     "locals { a = \"1h\" }\n" + jobOf("\nmax_client_disconnect = local.a\n"),
		"no group block":            "job \"a\" {\ndynamic \"group\" {\nfor_each = [\"g\"]\nlabels = [group.value]\ncontent {\ntask \"t\" {}\n}\n}\n}\n",
		"only to HCL files":         `{"ID": "a", "TaskGroups": [{"Name": "g", "Tasks": [{"Name": "t"}]}]}`,
	} {
		path := writeJob(t, "a.nomad", job)
		fixed, err := fixFile(t, path)
		must.NoError(t, err)
		must.Len(t, 1, fixed.Left)
		must.ErrorContains(t, fixed.Left[0], want)
		mustHold(t, path, job)
	}
}

func TestReplacingAFileKeepsItsModeItsLinkAndOthersEdits(t *testing.T) {
	t.Parallel()
	path, link := writeJob(t, "a.nomad", "old"), filepath.Join(t.TempDir(), "link.nomad")
	must.NoError(t, os.Chmod(path, 0o664))
	must.NoError(t, os.Symlink(path, link))
	must.ErrorContains(t, replaceFile(link, []byte("older"), []byte("new")), "meanwhile")
	mustHold(t, path, "old")

	must.NoError(t, replaceFile(link, []byte("old"), []byte("new")))
	mustHold(t, path, "new")
	must.FileMode(t, path, 0o664)
	entries, err := os.ReadDir(filepath.Dir(path))
	must.NoError(t, err)
	must.Len(t, 1, entries)
}
