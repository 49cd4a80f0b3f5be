package split

import (
	"bytes"
	"embed"
	"fmt"
	"path"
	"strconv"
	"strings"
	"text/template"

	"github.com/nomad-holdover/holdover/internal/nomadconfig"
)

// What is in the folder.
const (
	serverDir  = "server"
	clientDir  = "client"
	systemdDir = "systemd"
	stepsFile  = "steps.txt"
)

//go:embed templates
var templateFiles embed.FS

// A folder is what the templates see.
type folder struct {
	Request
	Agent *nomadconfig.Combined
	nomadconfig.Halves
}

// files returns the folder's contents by path.
func (f folder) files() (map[string][]byte, error) {
	files := map[string][]byte{}
	for dir, half := range map[string]nomadconfig.Half{serverDir: f.Server, clientDir: f.Client} {
		for name, content := range half.Files {
			files[path.Join(dir, name)] = content
		}
	}

	templates, err := template.New("").Funcs(template.FuncMap{"unitWord": unitWord, "configs": configWords}).ParseFS(templateFiles, "templates/*")
	if err != nil {
		return nil, err
	}
	names := []string{stepsFile, "systemd/server.conf", "systemd/client.conf", "systemd/holdover.conf"}
	if f.Agent.Leaves {
		names = append(names, "systemd/stay.conf")
	}
	for _, name := range names {
		var out bytes.Buffer
		if err := templates.ExecuteTemplate(&out, path.Base(name), f); err != nil {
			return nil, fmt.Errorf("writing %s: %w", name, err)
		}
		files[name] = out.Bytes()
	}
	return files, nil
}

func configWords(dir string, half nomadconfig.Half) string {
	return strings.Join(configFlags(dir, half), " ")
}

// unitWord makes one word of a command in a unit, where % starts a specifier.
func unitWord(word string) string {
	word = strings.ReplaceAll(word, "%", "%%")
	if strings.HasPrefix(word, "-") { // variables are expanded in arguments, but not in the program
		word = strings.ReplaceAll(word, "$", "$$")
	}
	if quoted := strconv.Quote(word); strings.ContainsAny(word, " '") || quoted[1:len(quoted)-1] != word {
		return quoted
	}
	return word
}
