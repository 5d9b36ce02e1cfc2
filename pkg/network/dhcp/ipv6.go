package dhcp

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/insomniacslk/dhcp/dhcpv6"
	"github.com/insomniacslk/dhcp/iana"
	"github.com/insomniacslk/dhcp/rfc1035label"
	"golang.org/x/sys/unix"

	launcherv1 "github.com/virtnode/virtnode/proto/virtnode/launcher/v1"
)

var serverID = &dhcpv6.DUIDLL{HWType: iana.HWTypeEthernet, LinkLayerAddr: serverMAC}

// server6 is a DHCPv6 server with one address, and the router that makes a guest ask for it.
type server6 struct {
	address netip.Prefix
	router  netip.Addr
	// routerMAC is nil for a router that answers neighbour solicitations itself.
	routerMAC   net.HardwareAddr
	routes      []netip.Prefix
	mtu         uint32
	nameservers []net.IP
	domains     []string
}

func newServer6(iface *launcherv1.Interface) (*server6, error) {
	auto := iface.GetAutoconfiguration()
	lease := auto.GetIpv6()
	s := &server6{mtu: iface.GetMtu(), nameservers: nameservers(auto, false), domains: searchDomains(auto)}
	var addressErr, routerErr, macErr error
	s.address, addressErr = netip.ParsePrefix(lease.GetAddress())
	s.router, routerErr = netip.ParseAddr(lease.GetRouter())
	if lease.GetRouterMac() != "" {
		s.routerMAC, macErr = net.ParseMAC(lease.GetRouterMac())
	}
	if err := errors.Join(addressErr, routerErr, macErr); err != nil {
		return nil, err
	}
	if !s.address.Addr().Is6() || !s.router.Is6() {
		return nil, fmt.Errorf("the lease %s from %s is not IPv6", s.address, s.router)
	}
	for _, text := range lease.GetRoutes() {
		destination, err := netip.ParsePrefix(text)
		if err != nil || !destination.Addr().Is6() {
			return nil, fmt.Errorf("the route to %q is not IPv6", text)
		}
		s.routes = append(s.routes, destination)
	}
	return s, nil
}

func (s *server6) respond(p packet) []byte {
	if p.protocol == unix.IPPROTO_ICMPV6 {
		return s.discovery(p)
	}
	body, ok := p.datagram(dhcpv6.DefaultServerPort)
	if !ok {
		return nil
	}
	request, err := dhcpv6.MessageFromBytes(body)
	if err != nil {
		return nil
	}
	reply := s.answer(request)
	if reply == nil {
		return nil
	}
	envelope := packet{peer: p.peer, source: s.router, destination: p.source}
	return envelope.udpFrame(dhcpv6.DefaultServerPort, dhcpv6.DefaultClientPort, reply.ToBytes())
}

// answer follows RFC 8415, section 18.3. It returns nil for a message that gets no answer.
func (s *server6) answer(request *dhcpv6.Message) *dhcpv6.Message {
	if chosen := request.Options.ServerID(); chosen != nil && !chosen.Equal(serverID) {
		return nil
	}
	reply := &dhcpv6.Message{MessageType: dhcpv6.MessageTypeReply, TransactionID: request.TransactionID}
	reply.AddOption(dhcpv6.OptServerID(serverID))
	if client := request.Options.ClientID(); client != nil {
		reply.AddOption(dhcpv6.OptClientID(client))
	} else if request.MessageType != dhcpv6.MessageTypeInformationRequest {
		return nil
	}
	switch request.MessageType {
	case dhcpv6.MessageTypeSolicit:
		if request.GetOneOption(dhcpv6.OptionRapidCommit) != nil {
			dhcpv6.WithRapidCommit(reply)
		} else {
			reply.MessageType = dhcpv6.MessageTypeAdvertise
			// The highest preference spares the client its wait for other servers.
			reply.AddOption(&dhcpv6.OptionGeneric{OptionCode: dhcpv6.OptionPreference, OptionData: []byte{255}})
		}
		s.assign(reply, request.Options.OneIANA())
	case dhcpv6.MessageTypeRequest, dhcpv6.MessageTypeRenew, dhcpv6.MessageTypeRebind:
		s.assign(reply, request.Options.OneIANA())
	case dhcpv6.MessageTypeInformationRequest:
		s.assign(reply, nil)
	case dhcpv6.MessageTypeConfirm:
		status := iana.StatusSuccess
		if len(s.stale(request.Options.OneIANA())) > 0 {
			status = iana.StatusNotOnLink
		}
		reply.AddOption(&dhcpv6.OptStatusCode{StatusCode: status})
	case dhcpv6.MessageTypeRelease, dhcpv6.MessageTypeDecline:
		reply.AddOption(&dhcpv6.OptStatusCode{StatusCode: iana.StatusSuccess})
	default:
		return nil
	}
	return reply
}

// assign adds the DNS settings and, if the client asked for one, the address.
func (s *server6) assign(reply *dhcpv6.Message, asked *dhcpv6.OptIANA) {
	if len(s.nameservers) > 0 {
		reply.AddOption(dhcpv6.OptDNS(s.nameservers...))
	}
	if len(s.domains) > 0 {
		reply.AddOption(dhcpv6.OptDomainSearchList(&rfc1035label.Labels{Labels: s.domains}))
	}
	if asked == nil {
		return
	}
	given := &dhcpv6.OptIANA{IaId: asked.IaId, T1: leaseTime / 2, T2: leaseTime / 5 * 4}
	given.Options.Add(&dhcpv6.OptIAAddress{IPv6Addr: s.address.Addr().AsSlice(), PreferredLifetime: leaseTime, ValidLifetime: leaseTime})
	if reply.MessageType == dhcpv6.MessageTypeReply {
		for _, old := range s.stale(asked) {
			given.Options.Add(&dhcpv6.OptIAAddress{IPv6Addr: old.IPv6Addr}) // a lifetime of zero withdraws it
		}
	}
	reply.AddOption(given)
}

// stale returns the addresses that a client remembers from an earlier instance.
func (s *server6) stale(held *dhcpv6.OptIANA) []*dhcpv6.OptIAAddress {
	if held == nil {
		return nil
	}
	return slices.DeleteFunc(held.Options.Addresses(), func(a *dhcpv6.OptIAAddress) bool {
		return a.IPv6Addr.Equal(s.address.Addr().AsSlice())
	})
}
