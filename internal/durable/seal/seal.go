// Package seal encrypts what Holdover stores, and finds the key to do it with.
package seal

import (
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"

	"golang.org/x/crypto/chacha20poly1305"
)

const minKeyLength = 16

// Overhead is how many bytes Seal adds.
const Overhead = chacha20poly1305.NonceSizeX + chacha20poly1305.Overhead

// Sealer encrypts values and hides the names that they are stored under.
type Sealer struct {
	aead    cipher.AEAD
	nameKey []byte
}

// New derives a Sealer from secret key material.
func New(material []byte) (*Sealer, error) {
	if len(material) < minKeyLength {
		return nil, fmt.Errorf("the key has %d bytes and needs at least %d", len(material), minKeyLength)
	}
	keys, err := hkdf.Key(sha256.New, material, nil, "holdover storage v1", 2*chacha20poly1305.KeySize)
	if err != nil {
		return nil, err
	}
	// XChaCha's nonce is long enough to be random, and it is fast on the small
	// ARM boards that lack AES instructions.
	aead, err := chacha20poly1305.NewX(keys[:chacha20poly1305.KeySize])
	if err != nil {
		return nil, err
	}
	return &Sealer{aead: aead, nameKey: keys[chacha20poly1305.KeySize:]}, nil
}

// Hide returns a keyed hash of name, so that guessing names needs the key.
func (s *Sealer) Hide(name string) []byte {
	mac := hmac.New(sha256.New, s.nameKey)
	mac.Write([]byte(name))
	return mac.Sum(nil)
}

// Seal encrypts plain so that it opens only under the same place.
func (s *Sealer) Seal(place, plain []byte) []byte {
	nonce := make([]byte, s.aead.NonceSize(), s.aead.NonceSize()+len(plain)+s.aead.Overhead())
	_, _ = rand.Read(nonce) // never fails
	return s.aead.Seal(nonce, nonce, plain, place)
}

// Open reverses Seal.
func (s *Sealer) Open(place, sealed []byte) ([]byte, error) {
	n := s.aead.NonceSize()
	if len(sealed) < n {
		return nil, errors.New("sealed value is cut short")
	}
	return s.aead.Open(nil, sealed[:n], sealed[n:], place)
}
