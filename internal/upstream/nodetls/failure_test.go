package nodetls

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net/http"
	"net/url"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
)

func TestIsFailure(t *testing.T) {
	t.Parallel()
	for _, err := range []error{
		x509.UnknownAuthorityError{},
		tls.RecordHeaderError{Msg: "first record does not look like a TLS handshake"},
		errors.New("flattened: " + tls.AlertError(42).Error()),
		&url.Error{Op: "Get", URL: "https://localhost", Err: http.ErrSchemeMismatch},
	} {
		mustFailTLS(t, err)
	}
	for _, err := range []error{
		nil, io.EOF, syscall.ECONNREFUSED, context.DeadlineExceeded,
		errors.New("net/http: TLS handshake timeout"),
		errors.New("tls: protocol is shutdown"),
		errors.New("lookup vault-tls: no such host"),
	} {
		must.False(t, IsFailure(err), must.Sprint(err))
	}
}
