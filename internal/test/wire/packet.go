package wire

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"
)

// A packet is TCP in IPv4, with both headers.
type packet []byte

const (
	flagFIN = 0x01
	flagSYN = 0x02
	flagRST = 0x04

	leastHeader = 20 // of either protocol
)

func (p packet) isTCP() bool {
	return len(p) >= leastHeader && p[0]>>4 == 4 && p[9] == unix.IPPROTO_TCP && len(p) >= p.ipHeader()+leastHeader
}

func (p packet) ipHeader() int       { return int(p[0]&0x0f) * 4 }
func (p packet) tcp() []byte         { return p[p.ipHeader():] }
func (p packet) has(flags byte) bool { return p.tcp()[13]&flags != 0 }

func (p packet) ends() (from, to netip.AddrPort) {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte(p[12:])), binary.BigEndian.Uint16(p.tcp())),
		netip.AddrPortFrom(netip.AddrFrom4([4]byte(p[16:])), binary.BigEndian.Uint16(p.tcp()[2:]))
}

// readdress does what a NAT does.
func (p packet) readdress(from, to netip.AddrPort) {
	tcp := p.tcp()
	copy(p[12:], from.Addr().AsSlice())
	copy(p[16:], to.Addr().AsSlice())
	binary.BigEndian.PutUint16(tcp, from.Port())
	binary.BigEndian.PutUint16(tcp[2:], to.Port())

	clear(p[10:12])
	binary.BigEndian.PutUint16(p[10:], checksum(0, p[:p.ipHeader()]))
	clear(tcp[16:18])
	binary.BigEndian.PutUint16(tcp[16:], checksum(unix.IPPROTO_TCP+uint32(len(tcp)), p[12:20], tcp))
}

// checksum is RFC 1071's. Only the last part may have an odd length.
func checksum(sum uint32, parts ...[]byte) uint16 {
	for _, part := range parts {
		for i, b := range part {
			sum += uint32(b) << (8 * (1 - i%2))
		}
	}
	for sum > 0xffff {
		sum = sum>>16 + sum&0xffff
	}
	return ^uint16(sum)
}
