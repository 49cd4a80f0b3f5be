package durable

import (
	"encoding/binary"
	"fmt"

	"github.com/hashicorp/go-msgpack/v2/codec"

	"github.com/nomad-holdover/holdover/internal/durable/seal"
)

// formatVersion covers the header, the sealing, and the names and fields of
// every table's records. New fields and tables need no new version. Anything
// else needs one, and a migration.
const formatVersion = 2

var handle = &codec.MsgpackHandle{WriteExt: true}

// encoded is a row as the disk holds it.
type encoded []byte

// change is one record on disk. With no sealed value it is a deletion.
type change struct {
	table  string
	key    []byte
	sealed []byte
}

func (c change) place() []byte { return append([]byte(c.table+"/"), c.key...) }

// newHeader is the format version and a check of the key, which tells a wrong
// key from a damaged file.
func newHeader(s *seal.Sealer) []byte {
	return append(binary.BigEndian.AppendUint32(nil, formatVersion), keyCheck(s)...)
}

func keyCheck(s *seal.Sealer) []byte { return s.Hide("key check") }

// sealRecord seals the row's name with its value, since the key is only a hash.
func sealRecord(s *seal.Sealer, key []byte, id rowID, value any) (change, error) {
	c := change{table: id.table, key: key}
	if value == nil {
		return c, nil
	}
	body, ok := value.(encoded)
	if !ok {
		if err := codec.NewEncoderBytes((*[]byte)(&body), handle).Encode(value); err != nil {
			return c, fmt.Errorf("encoding a record of %s: %w", id.table, err)
		}
	}
	plain := append(binary.AppendUvarint(nil, uint64(len(id.name))), id.name...)
	c.sealed = s.Seal(c.place(), append(plain, body...))
	return c, nil
}

func unsealRecord(s *seal.Sealer, c change) (name string, value encoded, err error) {
	plain, err := s.Open(c.place(), c.sealed)
	if err != nil {
		return "", nil, errDamaged
	}
	length, n := binary.Uvarint(plain)
	if n <= 0 || length > uint64(len(plain)-n) {
		return "", nil, errDamaged
	}
	end := n + int(length)
	return string(plain[n:end]), plain[end:], nil
}
