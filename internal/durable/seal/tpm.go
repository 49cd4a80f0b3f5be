package seal

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"
	"github.com/google/go-tpm/tpm2/transport/linuxtpm"
	"github.com/google/go-tpm/tpm2/transport/linuxudstpm"
	"github.com/hashicorp/go-hclog"

	"github.com/nomad-holdover/holdover/internal/rundir"
)

const (
	// tpmTimeout allows for a slow chip, which takes seconds to derive its root key.
	tpmTimeout = 15 * time.Second
	// tpmLate is how long after our start the TPM's driver may still be loading.
	tpmLate  = 5 * time.Second
	tpmRetry = 250 * time.Millisecond
)

var (
	errNotSealed = errors.New("no key was sealed")
	errOtherTPM  = errors.New("it is damaged, or the TPM was cleared or replaced")
)

// sealedKey is the content of key.tpm. Only the TPM that made it can open it.
type sealedKey struct{ Public, Private []byte }

// tpmKey returns nil if there is no usable TPM. A sealed key is replaced only
// when the TPM itself rejects it. If the TPM does not answer, that key is away.
func (p Places) tpmKey(log hclog.Logger) (_ *Sealer, away bool) {
	giveUp := time.Now().Add(tpmLate)
	for {
		sealer, err := p.unsealKey()
		switch {
		case err == nil:
			return sealer, false
		case errors.Is(err, errOtherTPM):
			log.Error("the sealed key is lost", "file", p.sealedKey(), "error", err)
			fallthrough
		case errors.Is(err, errNotSealed):
			if sealer, err = p.sealNewKey(); err != nil && !errors.Is(err, fs.ErrNotExist) {
				log.Info("the TPM is not used for the key", "tpm", p.TPM, "error", err)
			}
			return sealer, false
		case time.Now().After(giveUp):
			log.Error("the TPM does not open the sealed key, so another key is used until it does", "file", p.sealedKey(), "error", err)
			return nil, true
		}
		time.Sleep(tpmRetry)
	}
}

func (p Places) unsealKey() (*Sealer, error) {
	return rundir.Within(tpmTimeout, func() (*Sealer, error) {
		var sealed sealedKey
		switch data, err := os.ReadFile(p.sealedKey()); {
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
			return nil, errNotSealed
		case err != nil:
			return nil, err
		case json.Unmarshal(data, &sealed) != nil:
			return nil, errOtherTPM
		}
		chip, err := openTPM(p.TPM)
		if err != nil {
			return nil, err
		}
		defer chip.close()
		return chip.unseal(sealed)
	})
}

func (p Places) sealNewKey() (*Sealer, error) {
	return rundir.Within(tpmTimeout, func() (*Sealer, error) {
		chip, err := openTPM(p.TPM)
		if err != nil {
			return nil, err
		}
		defer chip.close()
		sealed, err := chip.seal(newMaterial())
		if err != nil {
			return nil, err
		}
		sealer, err := chip.unseal(sealed) // rely on it only if it comes back
		if err != nil {
			return nil, err
		}
		data, _ := json.Marshal(sealed) // bytes always encode
		if err := rundir.WriteFile(p.sealedKey(), data); err != nil {
			return nil, err
		}
		return sealer, nil
	})
}

// tpm is an open TPM and its storage root key. That key is derived anew each
// time, so nothing of ours is stored in the chip.
type tpm struct {
	transport.TPMCloser
	root tpm2.NamedHandle
}

func openTPM(path string) (*tpm, error) {
	conn, err := linuxtpm.Open(path)
	if errors.Is(err, linuxtpm.ErrFileIsNotDevice) {
		conn, err = linuxudstpm.Open(path)
	}
	if err != nil {
		return nil, err
	}
	root, err := tpm2.CreatePrimary{PrimaryHandle: tpm2.TPMRHOwner, InPublic: tpm2.New2B(tpm2.ECCSRKTemplate)}.Execute(conn)
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return &tpm{conn, tpm2.NamedHandle{Handle: root.ObjectHandle, Name: root.Name}}, nil
}

func (t *tpm) flush(handle tpm2.TPMHandle) { _, _ = tpm2.FlushContext{FlushHandle: handle}.Execute(t) }

func (t *tpm) close() {
	t.flush(t.root.Handle)
	_ = t.Close()
}

// seal sets no policy, so no PCR is involved and a firmware update loses nothing.
func (t *tpm) seal(material []byte) (sealedKey, error) {
	made, err := tpm2.Create{
		ParentHandle: t.root,
		InSensitive: tpm2.TPM2BSensitiveCreate{Sensitive: &tpm2.TPMSSensitiveCreate{
			Data: tpm2.NewTPMUSensitiveCreate(&tpm2.TPM2BSensitiveData{Buffer: material}),
		}},
		InPublic: tpm2.New2B(tpm2.TPMTPublic{
			Type:    tpm2.TPMAlgKeyedHash,
			NameAlg: tpm2.TPMAlgSHA256,
			// Without NoDA each power cut counts as a wrong password, and a few lock the key.
			ObjectAttributes: tpm2.TPMAObject{FixedTPM: true, FixedParent: true, UserWithAuth: true, NoDA: true},
		}),
	}.Execute(t)
	if err != nil {
		return sealedKey{}, err
	}
	return sealedKey{made.OutPublic.Bytes(), made.OutPrivate.Buffer}, nil
}

func (t *tpm) unseal(sealed sealedKey) (*Sealer, error) {
	loaded, err := tpm2.Load{
		ParentHandle: t.root,
		InPublic:     tpm2.BytesAs2B[tpm2.TPMTPublic](sealed.Public),
		InPrivate:    tpm2.TPM2BPrivate{Buffer: sealed.Private},
	}.Execute(t)
	// Errors of this form blame what was passed. The others are about the TPM's own state.
	if errors.As(err, new(tpm2.TPMFmt1Error)) {
		return nil, errOtherTPM
	} else if err != nil {
		return nil, err
	}
	defer t.flush(loaded.ObjectHandle)
	opened, err := tpm2.Unseal{ItemHandle: tpm2.NamedHandle{Handle: loaded.ObjectHandle, Name: loaded.Name}}.Execute(t)
	if err != nil {
		return nil, err
	}
	return New(opened.OutData.Buffer)
}
