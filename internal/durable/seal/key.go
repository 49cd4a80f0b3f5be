package seal

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-holdover/holdover/internal/rundir"
)

// Where a key came from, as status reports it.
const (
	SourceFile      = "file"
	SourceSystemd   = "systemd"
	SourceTPM       = "tpm"
	SourceHost      = "host"
	SourceGenerated = "generated" // in data_dir, by an earlier release
	SourceNone      = "none"
)

// Keys are the key to write with, and those that files may still be sealed with.
type Keys struct {
	Sealer *Sealer
	Source string
	Former []*Sealer
	// Spent are the files in data_dir that hold Former keys. They are to be deleted
	// once everything is sealed with Sealer.
	Spent []string
	// TPMAway says that there is a sealed key, and that its TPM does not answer. It is
	// set even if Find fails.
	TPMAway bool
}

// Find returns the first key that applies, and makes it if need be.
//
// A key is never copied to a better place. A new one is made there, so that an
// old backup of data_dir does not open the backups that follow.
func Find(p Places, log hclog.Logger) (Keys, error) {
	k, err := choose(p, log)
	if err != nil {
		return Keys{TPMAway: k.TPMAway}, err
	}
	if k.Source == SourceFile || k.Source == SourceSystemd {
		if former, err := p.unsealKey(); err == nil {
			k.Former, k.Spent = append(k.Former, former), append(k.Spent, p.sealedKey())
		}
	}
	// stale_key_file may name the old key, by any path.
	if former, err := readKey(p.oldKey()); err == nil && k.Source != SourceGenerated && !sameFile(p.oldKey(), p.KeyFile) {
		k.Former, k.Spent = append(k.Former, former), append(k.Spent, p.oldKey())
	}
	for _, path := range p.HostKeys { // never spent, since other agents share them
		if former, err := readKey(path); err == nil {
			k.Former = append(k.Former, former)
		}
	}
	return k, nil
}

func choose(p Places, log hclog.Logger) (Keys, error) {
	if p.KeyFile != "" {
		sealer, err := readKey(p.KeyFile)
		if errors.Is(err, fs.ErrNotExist) { // one on tmpfs is meant to vanish at power-off
			sealer, err = makeKey(p.KeyFile)
		}
		return Keys{Sealer: sealer, Source: SourceFile}, err
	}
	if sealer, err := readKey(p.Credential); !errors.Is(err, fs.ErrNotExist) {
		return Keys{Sealer: sealer, Source: SourceSystemd}, err
	}
	sealer, away := p.tpmKey(log)
	if sealer != nil {
		return Keys{Sealer: sealer, Source: SourceTPM}, nil
	}
	sealer, err := p.hostKey()
	if err == nil {
		return Keys{Sealer: sealer, Source: SourceHost, TPMAway: away}, nil
	}
	if sealer, _ := readKey(p.oldKey()); sealer != nil {
		log.Warn("the key cannot leave data_dir, so a copy of data_dir gives away the cache", "error", err)
		return Keys{Sealer: sealer, Source: SourceGenerated, TPMAway: away}, nil
	}
	return Keys{TPMAway: away}, err
}

// hostKey returns the first of the HostKeys that exists, or else the first that can be made.
func (p Places) hostKey() (*Sealer, error) {
	for _, path := range p.HostKeys {
		sealer, err := readKey(path)
		if err == nil || errors.Is(err, rundir.ErrHung) {
			return sealer, err
		}
	}
	err := errors.New("there is no TPM, and no folder for the key outside data_dir; set stale_key_file")
	for _, path := range p.HostKeys {
		sealer, failed := makeKey(path)
		if failed == nil {
			return sealer, nil
		}
		err = fmt.Errorf("%w (%w)", err, failed)
	}
	return nil, err
}

func sameFile(a, b string) bool {
	first, err1 := os.Stat(a)
	second, err2 := os.Stat(b)
	return err1 == nil && err2 == nil && os.SameFile(first, second)
}
