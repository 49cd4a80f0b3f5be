package nomadconfig

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestDockerIsReadInEveryForm(t *testing.T) {
	const usual, keeps = "/var/run/docker.sock", `plugin "docker" { config { gc { image = false } } }`
	for name, c := range map[string]struct {
		in   input
		want Docker
	}{
		"nothing":                {input{}, Docker{Socket: usual}},
		"labels":                 {files(keeps), Docker{usual, true}},
		"JSON":                   {files(`{"plugin": {"docker": {"config": {"endpoint": "unix:///d.sock", "gc": {"image": false}}}}}`), Docker{"/d.sock", true}},
		"JSON lists":             {files(`{"plugin": [{"docker": [{"config": [{"gc": [{"image": false}]}]}]}]}`), Docker{usual, true}},
		"another plugin":         {files(`plugin "podman" { config { gc { image = false } } }`), Docker{Socket: usual}},
		"replaced":               {files(keeps, `plugin "docker" { config { allow_privileged = true } }`), Docker{Socket: usual}},
		"not replaced":           {files(keeps, `plugin "docker" { args = [] }`), Docker{usual, true}},
		"TCP":                    {files(`plugin "docker" { config { endpoint = "tcp://127.0.0.1:2375" } }`), Docker{}},
		"environment":            {input{env: []string{"DOCKER_HOST=unix:///e.sock"}}, Docker{Socket: "/e.sock"}},
		"the driver's to refuse": {files(`plugin "docker" { config { gc = 3 } }`), Docker{Socket: usual}},
	} {
		must.Eq(t, c.want, c.in.load(t).Docker, must.Sprint(name))
	}
}
