package command

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestTokenPrintsTheTokenAlone(t *testing.T) {
	node := newFakeNode()
	must.Eq(t, ran{stdout: "good-for-15m0s\n"}, node.run("token"))
	must.Eq(t, ran{stdout: "good-for-2h0m0s\n"}, node.run("token", "-ttl=2h"))
	for _, ttl := range []string{"0", "-1m", "25h", "soon"} {
		refused := node.run("token", "-ttl="+ttl)
		must.Eq(t, exitError, refused.code)
		must.Eq(t, "", refused.stdout)
		must.StrContains(t, refused.stderr, "-ttl")
	}
	must.StrContains(t, node.run("history", "-tokens").stdout, "the-accessor")
}
