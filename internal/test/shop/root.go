package shop

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

// www is what each task's web server serves.
//
//go:embed www
var www embed.FS

var library = regexp.MustCompile(`(/\S+) \(0x`)

// makeRoot builds the one file system of the image and of exec's chroot.
func makeRoot(ctx context.Context, root string) error {
	psql, err := postgresProgram("psql")
	if err != nil {
		return err
	}
	for _, program := range []string{"busybox", "haproxy", psql} {
		if err := addProgram(ctx, root, program); err != nil {
			return err
		}
	}
	applets, err := exec.CommandContext(ctx, "busybox", "--list").Output()
	if err != nil {
		return err
	}
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			err = errors.Join(err, os.Symlink("busybox", filepath.Join(root, "bin", applet)))
		}
	}
	return errors.Join(err,
		writeFile(filepath.Join(root, "etc/passwd"), []byte("root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n")),
		fs.WalkDir(www, "www", func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			content, err := www.ReadFile(path)
			return errors.Join(err, writeFile(filepath.Join(root, path), content))
		}),
	)
}

// addProgram copies one of this machine's programs to /bin, with its libraries.
func addProgram(ctx context.Context, root, name string) error {
	program, err := exec.LookPath(name)
	if err != nil {
		return fmt.Errorf("%w (see .ci/run for the packages)", err)
	}
	copies := map[string]string{filepath.Join("bin", filepath.Base(name)): program}
	needs, _ := exec.CommandContext(ctx, "ldd", program).Output() // fails for a static program
	for _, match := range library.FindAllStringSubmatch(string(needs), -1) {
		copies[match[1]] = match[1]
	}
	for to, from := range copies {
		content, err := os.ReadFile(from)
		if err := errors.Join(err, writeFile(filepath.Join(root, to), content)); err != nil {
			return err
		}
	}
	return nil
}

func writeFile(path string, content []byte) error {
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, 0o755))
}
