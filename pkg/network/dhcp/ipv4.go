package dhcp

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/rfc1035label"

	launcherv1 "github.com/virtnode/virtnode/proto/virtnode/launcher/v1"
)

var (
	broadcastMAC  = net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	broadcastAddr = netip.AddrFrom4([4]byte{255, 255, 255, 255})
)

// server4 is a DHCPv4 server with one lease for one client.
type server4 struct {
	client          net.HardwareAddr
	address, server netip.Addr
	// options are all sent, whatever the client asks for.
	options dhcpv4.Options
	// nextServer and bootFile repeat options in the header, where boot firmware looks for them.
	nextServer net.IP
	bootFile   string
}

func newServer4(iface *launcherv1.Interface) (*server4, error) {
	auto := iface.GetAutoconfiguration()
	lease := auto.GetIpv4()
	client, macErr := net.ParseMAC(iface.GetMac())
	address, addressErr := netip.ParsePrefix(lease.GetAddress())
	server, serverErr := netip.ParseAddr(lease.GetServer())
	routes, routesErr := routeOptions(lease.GetRoutes(), address)
	if err := errors.Join(macErr, addressErr, serverErr, routesErr); err != nil {
		return nil, err
	}
	if !address.Addr().Is4() || !server.Is4() {
		return nil, fmt.Errorf("the lease %s from %s is not IPv4", address, server)
	}
	s := &server4{
		client: client, address: address.Addr(), server: server,
		options:    dhcpv4.OptionsFromList(slices.Concat(routes, nameOptions(auto), specOptions(lease))...),
		nextServer: net.ParseIP(lease.GetTftpServer()).To4(),
	}
	s.options.Update(dhcpv4.OptSubnetMask(net.CIDRMask(address.Bits(), 32)))
	if mtu := iface.GetMtu(); mtu != 0 {
		s.options.Update(dhcpv4.OptGeneric(dhcpv4.OptionInterfaceMTU, words(uint16(mtu))))
	}
	if len(lease.GetBootFile()) < 128 {
		s.bootFile = lease.GetBootFile()
	}
	return s, nil
}

// routeOptions returns the router option and, if that is not enough, classless routes.
// A client that takes those ignores the router option (RFC 3442), so they include the default route.
func routeOptions(routes []*launcherv1.Route, address netip.Prefix) ([]dhcpv4.Option, error) {
	var options []dhcpv4.Option
	var classless []*dhcpv4.Route
	routerSuffices := true
	for _, route := range routes {
		_, destination, err := net.ParseCIDR(route.GetDestination())
		gateway, gatewayErr := netip.ParseAddr(cmp.Or(route.GetGateway(), "0.0.0.0"))
		if err != nil || gatewayErr != nil || destination.IP.To4() == nil || !gateway.Is4() {
			return nil, fmt.Errorf("the route to %q by %q is not IPv4", route.GetDestination(), route.GetGateway())
		}
		classless = append(classless, &dhcpv4.Route{Dest: destination, Router: gateway.AsSlice()})
		bits, _ := destination.Mask.Size()
		if bits == 0 && !gateway.IsUnspecified() {
			options = append(options, dhcpv4.OptRouter(gateway.AsSlice()))
		}
		routerSuffices = routerSuffices && bits == 0 && address.Contains(gateway)
	}
	if !routerSuffices {
		options = append(options, dhcpv4.OptClasslessStaticRoute(classless...))
	}
	return options, nil
}

func nameOptions(auto *launcherv1.Autoconfiguration) []dhcpv4.Option {
	var options []dhcpv4.Option
	if hostname := auto.GetHostname(); hostname != "" {
		options = append(options, dhcpv4.OptHostName(hostname))
	}
	if servers := nameservers(auto, true); len(servers) > 0 {
		options = append(options, dhcpv4.OptDNS(servers...))
	}
	if domains := searchDomains(auto); len(domains) > 0 {
		longest := slices.MaxFunc(domains, func(a, b string) int { return len(a) - len(b) })
		options = append(options, dhcpv4.OptDomainName(longest), dhcpv4.OptDomainSearch(&rfc1035label.Labels{Labels: domains}))
	}
	return options
}

// specOptions returns the interface's dhcpOptions.
func specOptions(lease *launcherv1.Ipv4Lease) []dhcpv4.Option {
	var options []dhcpv4.Option
	var timeServers []net.IP
	for _, text := range lease.GetNtpServers() {
		if ip := net.ParseIP(text).To4(); ip != nil {
			timeServers = append(timeServers, ip)
		}
	}
	if len(timeServers) > 0 {
		options = append(options, dhcpv4.OptNTPServers(timeServers...))
	}
	if name := lease.GetTftpServer(); name != "" {
		options = append(options, dhcpv4.OptTFTPServerName(name))
	}
	if name := lease.GetBootFile(); name != "" {
		options = append(options, dhcpv4.OptBootFileName(name))
	}
	for code, value := range lease.GetPrivateOptions() {
		options = append(options, dhcpv4.OptGeneric(dhcpv4.GenericOptionCode(code), []byte(value)))
	}
	return options
}

func (s *server4) respond(p packet) []byte {
	body, ok := p.datagram(dhcpv4.ServerPort)
	if !ok {
		return nil
	}
	request, err := dhcpv4.FromBytes(body)
	if err != nil || request.OpCode != dhcpv4.OpcodeBootRequest || !bytes.Equal(request.ClientHWAddr, s.client) {
		return nil
	}
	kind := s.answerTo(request)
	if kind == dhcpv4.MessageTypeNone {
		return nil
	}
	reply, err := dhcpv4.NewReplyFromRequest(request, dhcpv4.WithMessageType(kind), dhcpv4.WithOption(dhcpv4.OptServerIdentifier(s.server.AsSlice())))
	if err != nil {
		return nil
	}
	if kind != dhcpv4.MessageTypeNak {
		maps.Copy(reply.Options, s.options)
		reply.ClientIPAddr, reply.ServerIPAddr, reply.BootFileName = request.ClientIPAddr, s.nextServer, s.bootFile
		if request.MessageType() != dhcpv4.MessageTypeInform {
			reply.YourIPAddr = s.address.AsSlice()
			reply.UpdateOption(dhcpv4.OptIPAddressLeaseTime(leaseTime))
		}
	}
	// RFC 2131, section 4.1.
	envelope := packet{peer: s.client, source: s.server, destination: s.address}
	if kind == dhcpv4.MessageTypeNak || request.IsBroadcast() && request.ClientIPAddr.IsUnspecified() {
		envelope.peer, envelope.destination = broadcastMAC, broadcastAddr
	}
	return envelope.udpFrame(dhcpv4.ServerPort, dhcpv4.ClientPort, reply.ToBytes())
}

func (s *server4) answerTo(request *dhcpv4.DHCPv4) dhcpv4.MessageType {
	switch request.MessageType() {
	case dhcpv4.MessageTypeDiscover:
		return dhcpv4.MessageTypeOffer
	case dhcpv4.MessageTypeInform:
		return dhcpv4.MessageTypeAck
	case dhcpv4.MessageTypeRequest:
		wanted := request.RequestedIPAddress()
		if wanted == nil {
			wanted = request.ClientIPAddr
		}
		// A guest that remembers an earlier instance's address must start over.
		if !wanted.Equal(s.address.AsSlice()) {
			return dhcpv4.MessageTypeNak
		}
		return dhcpv4.MessageTypeAck
	}
	return dhcpv4.MessageTypeNone
}
