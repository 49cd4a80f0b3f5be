package nodetls

import (
	"errors"
	"net/http"
	"regexp"
)

// Most of crypto/tls's errors, alerts from the peer among them, have no exported
// type, and multiplexers flatten the rest. The prefix is what they all keep.
var (
	tlsError    = regexp.MustCompile(`(^|: )(tls|x509): `)
	closedError = regexp.MustCompile(`tls: (protocol is shutdown|failed to send closeNotify)`)
)

// IsFailure reports whether err is about TLS or a certificate, on either side,
// and not about reaching the peer. Under TLS 1.3 a refused client certificate
// shows at the first read, so ask about those errors too.
func IsFailure(err error) bool {
	if err == nil {
		return false
	}
	text := err.Error()
	return errors.Is(err, http.ErrSchemeMismatch) || tlsError.MatchString(text) && !closedError.MatchString(text)
}
