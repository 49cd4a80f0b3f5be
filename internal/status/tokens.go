package status

import (
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// maxTokens is apart from maxOutages, so that neither kind pushes the other out.
const maxTokens = 1000

// Issued records a local token.
func (j *Journal) Issued(token structs.LocalToken) {
	defer j.log.Sync()
	j.mu.Lock()
	defer j.mu.Unlock()
	j.log.Append(Record{Token: &tokenRecord{token.AccessorID, token.Issued.Unix(), token.Expires.Unix()}})
	if entries := j.entries(true); len(entries) > maxTokens {
		j.log.Remove(entries[0].Position)
	}
}

// tokenRecord has its times in Unix seconds.
type tokenRecord struct {
	AccessorID      string
	Issued, Expires int64
}

// Tokens returns the local tokens that were issued, oldest first.
func (j *Journal) Tokens() []structs.LocalToken {
	tokens := []structs.LocalToken{}
	for _, e := range j.entries(true) {
		t := e.Record.Token
		tokens = append(tokens, structs.LocalToken{AccessorID: t.AccessorID, Issued: time.Unix(t.Issued, 0).UTC(), Expires: time.Unix(t.Expires, 0).UTC()})
	}
	return tokens
}

// entries returns either the tokens or the outages.
func (j *Journal) entries(tokens bool) []durable.Entry[Record] {
	return slices.DeleteFunc(j.log.Entries(), func(e durable.Entry[Record]) bool {
		return (e.Record.Token != nil) != tokens || e.Record.Control != nil
	})
}
