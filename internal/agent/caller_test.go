package agent

import (
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"
)

func TestAConnectionIsTracedToTheProcessThatDialedIt(t *testing.T) {
	for network, address := range map[string]string{"tcp": "127.0.0.1:0", "unix": filepath.Join(t.TempDir(), "s")} {
		listener, err := net.Listen(network, address)
		must.NoError(t, err)
		defer listener.Close()
		near, err := net.Dial(network, listener.Addr().String())
		must.NoError(t, err)
		defer near.Close()
		far, err := listener.Accept()
		must.NoError(t, err)
		defer far.Close()

		must.True(t, dialedBy(far, os.Getpid()), must.Sprint(network))
		must.False(t, dialedBy(far, os.Getppid()), must.Sprint(network))
		must.False(t, dialedBy(far, 0), must.Sprint(network))
	}
}
