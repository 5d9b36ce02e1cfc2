package dhcp

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	ethernetHeader = 14
	ipv4Header     = 20
	ipv6Header     = 40
	udpHeader      = 8
)

// serverMAC is the address that no guest may have. It is also a masquerade gateway's.
var serverMAC = net.HardwareAddr{2, 0, 0, 0, 0, 0}

// packet is an IP packet in an Ethernet frame.
type packet struct {
	// peer is the guest's side of the frame: the source of a request, the destination of a reply.
	peer                net.HardwareAddr
	source, destination netip.Addr
	protocol            byte
	payload             []byte
}

// parsePacket accepts what the handler's filters pass: no IP options, extension headers or fragments.
func parsePacket(frame []byte) (packet, bool) {
	if len(frame) < ethernetHeader+ipv4Header {
		return packet{}, false
	}
	p, ip := packet{peer: frame[6:12]}, frame[ethernetHeader:]
	var start, end int
	switch etherType := binary.BigEndian.Uint16(frame[12:]); {
	case etherType == unix.ETH_P_IP && ip[0] == 0x45 && binary.BigEndian.Uint16(ip[6:])&0x3fff == 0:
		p.protocol, p.source, p.destination = ip[9], netip.AddrFrom4([4]byte(ip[12:])), netip.AddrFrom4([4]byte(ip[16:]))
		start, end = ipv4Header, int(binary.BigEndian.Uint16(ip[2:]))
	case etherType == unix.ETH_P_IPV6 && len(ip) >= ipv6Header:
		p.protocol, p.source, p.destination = ip[6], netip.AddrFrom16([16]byte(ip[8:])), netip.AddrFrom16([16]byte(ip[24:]))
		start, end = ipv6Header, ipv6Header+int(binary.BigEndian.Uint16(ip[4:]))
	default:
		return packet{}, false
	}
	if end < start || end > len(ip) {
		return packet{}, false
	}
	p.payload = ip[start:end]
	return p, true
}

// datagram returns the body of a UDP packet that is addressed to a port.
func (p packet) datagram(port uint16) ([]byte, bool) {
	if p.protocol != unix.IPPROTO_UDP || len(p.payload) < udpHeader || binary.BigEndian.Uint16(p.payload[2:]) != port {
		return nil, false
	}
	return p.payload[udpHeader:], true
}

// udpFrame returns a frame that carries a datagram between the packet's addresses.
func (p packet) udpFrame(sourcePort, destinationPort uint16, body []byte) []byte {
	p.protocol, p.payload = unix.IPPROTO_UDP, append(words(sourcePort, destinationPort, uint16(udpHeader+len(body)), 0), body...)
	return p.frame(6)
}

// icmpv6Frame returns a frame that carries a message whose checksum is still zero.
func (p packet) icmpv6Frame(message []byte) []byte {
	p.protocol, p.payload = unix.IPPROTO_ICMPV6, message
	return p.frame(2)
}

// frame fills in the payload's checksum and adds the headers.
func (p packet) frame(checksumOffset int) []byte {
	const hopLimit = 255 // neighbour discovery requires it
	addresses, length := append(p.source.AsSlice(), p.destination.AsSlice()...), uint16(len(p.payload))
	sum := checksum(slices.Concat(addresses, words(uint16(p.protocol), length), p.payload))
	if sum == 0 {
		sum = 0xffff // in UDP, zero means that there is no checksum
	}
	binary.BigEndian.PutUint16(p.payload[checksumOffset:], sum)

	if p.source.Is6() {
		return slices.Concat(p.peer, serverMAC, words(unix.ETH_P_IPV6, 0x6000, 0, length, uint16(p.protocol)<<8|hopLimit), addresses, p.payload)
	}
	header := append(words(0x4500, ipv4Header+length, 0, 0, hopLimit<<8|uint16(p.protocol), 0), addresses...)
	binary.BigEndian.PutUint16(header[10:], checksum(header))
	return slices.Concat(p.peer, serverMAC, words(unix.ETH_P_IP), header, p.payload)
}

func words(values ...uint16) []byte {
	var data []byte
	for _, value := range values {
		data = binary.BigEndian.AppendUint16(data, value)
	}
	return data
}

// checksum is the Internet checksum of RFC 1071.
func checksum(data []byte) uint16 {
	var sum uint32
	for i, b := range data {
		sum += uint32(b) << (8 * (1 - i%2))
	}
	for sum > 0xffff {
		sum = sum>>16 + sum&0xffff
	}
	return ^uint16(sum)
}
