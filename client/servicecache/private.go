package servicecache

import (
	"encoding/hex"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-msgpack/v2/codec"
)

// Homes is where private answers outlast the agent: in the private directory of a
// task that uses them. See package privatedir.
type Homes interface {
	// HomeOf returns the task to keep an answer with, preferring the one that has it.
	HomeOf(key Key, label Label, present Owner) (_ Owner, ok bool)
	Write(task Owner, name string, content []byte)
	Remove(task Owner, name string)
	// Each calls visit with every file that was written since the machine booted.
	Each(visit func(task Owner, name string, content []byte))
}

const (
	filePrefix = "answer-"
	// syncTimeout bounds how long a hung disk can hold a reply up. Without root, a
	// private directory is on the disk.
	syncTimeout = 2 * time.Second
)

var msgpack = &codec.MsgpackHandle{WriteExt: true}

// privateFiles keeps the files of the private entries in step with them.
type privateFiles struct {
	homes Homes

	mu      sync.Mutex
	entries map[Key]*Entry
	pending map[Key]bool  // true if the content has changed, and not just perhaps its home
	written chan struct{} // while there is a writer, which closes it

	at map[Key]Owner // belongs to the writer
}

func openPrivate(homes Homes) (p *privateFiles, found []*Entry) {
	p = &privateFiles{homes: homes, entries: map[Key]*Entry{}, pending: map[Key]bool{}, at: map[Key]Owner{}}
	homes.Each(func(task Owner, name string, content []byte) {
		e := new(Entry)
		if strings.HasPrefix(name, filePrefix) && codec.NewDecoderBytes(content, msgpack).Decode(e) == nil && p.entries[e.Key] == nil {
			p.entries[e.Key], p.at[e.Key], found = e, task, append(found, e)
		}
	})
	return p, found
}

func (p *privateFiles) put(e *Entry) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.entries[e.Key], p.pending[e.Key] = e, true
}

func (p *privateFiles) remove(key Key) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.entries[key] != nil {
		delete(p.entries, key)
		p.pending[key] = true
	}
}

func (p *privateFiles) rehome() (due bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key := range p.entries {
		if _, ok := p.pending[key]; !ok && key.Owner == (Owner{}) {
			p.pending[key] = false
		}
	}
	return len(p.pending) > 0
}

// sync starts a writer if there is work, and waits for it. The writer ends when
// there is none left.
func (p *privateFiles) sync() {
	p.mu.Lock()
	if p.written == nil && len(p.pending) > 0 {
		p.written = make(chan struct{})
		go p.write()
	}
	written := p.written
	p.mu.Unlock()
	if written != nil {
		select {
		case <-written:
		case <-time.After(syncTimeout):
		}
	}
}

func (p *privateFiles) write() {
	for {
		p.mu.Lock()
		pending, entries := p.pending, maps.Clone(p.entries)
		if p.pending = map[Key]bool{}; len(pending) == 0 {
			close(p.written)
			p.written = nil
			p.mu.Unlock()
			return
		}
		p.mu.Unlock()
		for key, changed := range pending {
			p.writeOne(key, entries[key], changed)
		}
	}
}

func (p *privateFiles) writeOne(key Key, e *Entry, changed bool) {
	name := filePrefix + hex.EncodeToString([]byte(key.Row()))
	old, had := p.at[key]
	home, ok := Owner{}, false
	if e != nil {
		home, ok = p.homes.HomeOf(key, e.Label, old)
	}
	if delete(p.at, key); ok {
		p.at[key] = home
	}
	if ok && (changed || home != old) {
		var content []byte
		_ = codec.NewEncoderBytes(&content, msgpack).Encode(e) // of our own plain types
		p.homes.Write(home, name, content)
	}
	if had && home != old {
		p.homes.Remove(old, name)
	}
}
