package workload

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestAlwaysPulled(t *testing.T) {
	for image, want := range map[string]bool{
		"redis":                         true,
		"redis:latest":                  true,
		"registry.test:5000/shop/redis": true,
		"${meta.registry}/redis":        true,
		"redis:7":                       false,
		"registry.test:5000/redis:7":    false,
		"redis:latest@sha256:0a":        false,
		"redis:${NOMAD_META_version}":   false,
		"${NOMAD_META_image}":           false,
		"":                              false,
	} {
		must.Eq(t, want, AlwaysPulled(image, false), must.Sprint(image))
	}
	must.True(t, AlwaysPulled("redis@sha256:0a", true))
}
