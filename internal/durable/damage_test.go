package durable

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/shoenig/test/must"
)

func TestRecordsOutliveARestartAndAreNotReadable(t *testing.T) {
	for name, open := range kinds {
		t.Run(name, func(t *testing.T) {
			opts := options(t, t.TempDir(), "key")
			fill(t, open(opts))

			s := open(opts)
			defer s.Close()
			must.Eq(t, 200, s.values())
			must.Eq(t, Health{}, s.Health())
			must.FileMode(t, opts.Path, 0o600)
			data, err := os.ReadFile(opts.Path)
			must.NoError(t, err)
			must.StrNotContains(t, string(data), "secret-")
		})
	}
}

func TestADamagedFileIsReplaced(t *testing.T) {
	page := os.Getpagesize()
	garbage := func(b []byte) []byte {
		_, _ = rand.NewChaCha8([32]byte{}).Read(b)
		return b
	}
	damages := map[string]func(file []byte, record []int) []byte{
		"empty":                func([]byte, []int) []byte { return nil },
		"cut in a meta page":   func(b []byte, _ []int) []byte { return b[:100] },
		"cut after meta pages": func(b []byte, _ []int) []byte { return b[:2*page] },
		"cut in the data":      func(b []byte, _ []int) []byte { return b[:8*page] },
		"garbage":              func(b []byte, _ []int) []byte { return garbage(b) },
		"garbage behind meta":  func(b []byte, _ []int) []byte { garbage(b[2*page:]); return b },
		"zeros behind meta":    func(b []byte, _ []int) []byte { clear(b[2*page:]); return b },
		"garbage in the data": func(b []byte, record []int) []byte {
			for _, at := range record {
				garbage(b[at/page*page:][:page])
			}
			return b
		},
		"a flipped bit": func(b []byte, record []int) []byte {
			for _, at := range record {
				b[at] ^= 1
			}
			return b
		},
	}
	for name, open := range kinds {
		for damage, apply := range damages {
			t.Run(name+"/"+damage, func(t *testing.T) {
				t.Parallel()
				opts := options(t, t.TempDir(), "key")
				s := open(opts)
				fill(t, s)
				data, err := os.ReadFile(opts.Path)
				must.NoError(t, err)
				data = apply(data, findRecord(t, s, data))
				must.NoError(t, os.WriteFile(opts.Path, data, 0o600))

				mustStartAfresh(t, open, opts, "could not be used")
			})
		}
	}
}

// findRecord returns the middle of each copy of one record in a closed store's
// file. A fixed offset would not do: which pages are in use depends on how the
// writes were batched, and damage to a freed page loses nothing.
func findRecord(t *testing.T, s store, file []byte) (offsets []int) {
	t.Helper()
	raw, err := s.open(s.opts.Path, os.OpenFile)
	must.NoError(t, err)
	var sealed []byte
	must.NoError(t, raw.each(func(c change) error {
		sealed = bytes.Clone(c.sealed)
		return nil
	}))
	must.NoError(t, raw.Close())

	for at := range file {
		if bytes.HasPrefix(file[at:], sealed) {
			offsets = append(offsets, at+len(sealed)/2)
		}
	}
	must.SliceNotEmpty(t, offsets)
	return offsets
}

func TestAnotherKeyOrANewerFormatIsReplaced(t *testing.T) {
	for name, open := range kinds {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			fill(t, open(options(t, dir, "one")))
			mustStartAfresh(t, open, options(t, dir, "two"), "another key")

			opts := options(t, t.TempDir(), "key")
			s := open(opts)
			fill(t, s)
			raw, err := s.open(opts.Path, os.OpenFile)
			must.NoError(t, err)
			must.NoError(t, raw.setHeader(binary.BigEndian.AppendUint32(nil, formatVersion+1)))
			must.NoError(t, raw.Close())
			mustStartAfresh(t, open, opts, "format version 3")
		})
	}
}

func mustStartAfresh(t *testing.T, open func(Options) store, opts Options, why string) {
	t.Helper()
	s := open(opts)
	must.Eq(t, 0, s.values())
	must.StrContains(t, s.Health().Lost, why)
	must.SliceEmpty(t, copies(t, opts))
	s.add("new")
	must.True(t, s.Sync())
	s.Close()

	s = open(opts)
	defer s.Close()
	must.Eq(t, 1, s.values())
	must.Eq(t, Health{}, s.Health())
}

func TestARecordOpensOnlyWhereItWasPut(t *testing.T) {
	sealer := options(t, "", "key").Sealer
	c, err := sealRecord(sealer, []byte("here"), rowID{"things", "name"}, "value")
	must.NoError(t, err)
	name, _, err := unsealRecord(sealer, c)
	must.NoError(t, err)
	must.Eq(t, "name", name)

	for _, moved := range []change{{"things", []byte("there"), c.sealed}, {"others", c.key, c.sealed}} {
		_, _, err := unsealRecord(sealer, moved)
		must.ErrorIs(t, err, errDamaged)
	}
}

// FuzzRecord gives the decoder anything, both as it lies on disk and as if it
// had been sealed with the right key.
func FuzzRecord(f *testing.F) {
	type record struct {
		Text  string
		Bytes []byte
		List  []struct{ N uint64 }
		Map   map[string][]string
	}
	sealer := options(f, "", "key").Sealer
	f.Add([]byte("\x04name\x82\xa4Text\xa2hi\xa4List\x91\x81\xa1N\x07"))
	f.Add([]byte("\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"))
	f.Add([]byte("\x00\x81\xa4List\xdd\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		c := change{table: "things", key: []byte("key"), sealed: data}
		_, _, err := unsealRecord(sealer, c)
		must.Error(t, err)

		c.sealed = sealer.Seal(c.place(), data)
		name, value, err := unsealRecord(sealer, c)
		if err != nil {
			return
		}
		file := Open(Options{Log: options(t, "", "key").Log})
		file.tables["things"] = map[string]any{name: value}
		_, decoded := NewTable[record](file, "things").Get(name)
		must.Eq(t, decoded, file.Health().Lost == "")
	})
}
