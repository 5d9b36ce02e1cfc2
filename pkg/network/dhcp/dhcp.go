// Package dhcp configures a guest's interface by DHCPv4, DHCPv6 and router advertisements.
//
// It needs no privilege and opens no socket. The handler redirects the guest's
// requests to a tap that the launcher's user owns, and that tap's frames to the guest.
package dhcp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	launcherv1 "github.com/virtnode/virtnode/proto/virtnode/launcher/v1"
)

const (
	leaseTime = 999 * 24 * time.Hour
	// advertisementInterval is the longest that RFC 4861 allows, as is routerLifetime.
	advertisementInterval = 1800 * time.Second
	routerLifetime        = 9000 * time.Second
	// maxFrame is the size of an Ethernet frame at the service tap's MTU.
	maxFrame = 1514
)

// Serve answers the guest on one interface until ctx ends, and then returns nil.
// It returns at once if there is nothing to serve.
func Serve(ctx context.Context, iface *launcherv1.Interface) error {
	if iface.GetAutoconfiguration() == nil {
		return nil
	}
	s, err := newServer(iface)
	if err != nil {
		return fmt.Errorf("DHCP for interface %s: %w", iface.GetName(), err)
	}
	name := iface.GetAutoconfiguration().GetServiceTap()
	tap, err := openTap(name)
	if err != nil {
		return fmt.Errorf("DHCP for interface %s: open tap %s: %w", iface.GetName(), name, err)
	}
	defer tap.Close()
	defer context.AfterFunc(ctx, func() { tap.Close() })()
	if err := s.serve(tap); ctx.Err() == nil {
		return fmt.Errorf("DHCP for interface %s: %w", iface.GetName(), err)
	}
	return nil
}

func openTap(name string) (*os.File, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	// Go's poller can watch the descriptor only once it is attached.
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

// server turns a guest's frames into replies. Either family may be nil.
type server struct {
	ipv4 *server4
	ipv6 *server6
}

func newServer(iface *launcherv1.Interface) (s server, err error) {
	auto := iface.GetAutoconfiguration()
	if auto.GetIpv4() != nil {
		if s.ipv4, err = newServer4(iface); err != nil {
			return server{}, err
		}
	}
	if auto.GetIpv6() != nil {
		s.ipv6, err = newServer6(iface)
	}
	return s, err
}

// frameLink carries one Ethernet frame in each read and write.
type frameLink interface {
	Read(frame []byte) (int, error)
	Write(frame []byte) (int, error)
	SetReadDeadline(time.Time) error
}

// serve returns when reading fails. A failed write is a lost frame, which the guest makes up for by asking again.
func (s server) serve(link frameLink) error {
	advertise := func() {
		if s.ipv6 != nil {
			_, _ = link.Write(s.ipv6.advertisement())
			_ = link.SetReadDeadline(time.Now().Add(advertisementInterval)) // fails only on a closed link, as the next read will
		}
	}
	advertise()
	frame := make([]byte, maxFrame)
	for {
		n, err := link.Read(frame)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			advertise()
			continue
		} else if err != nil {
			return err
		}
		if reply := s.respond(frame[:n]); reply != nil {
			_, _ = link.Write(reply)
		}
	}
}

// respond returns the frame that answers a guest's, or nil.
func (s server) respond(frame []byte) []byte {
	request, ok := parsePacket(frame)
	switch {
	case !ok:
	case request.source.Is4() && s.ipv4 != nil:
		return s.ipv4.respond(request)
	case request.source.Is6() && s.ipv6 != nil:
		return s.ipv6.respond(request)
	}
	return nil
}

// nameservers returns the DNS servers of one family.
func nameservers(auto *launcherv1.Autoconfiguration, ipv4 bool) []net.IP {
	var servers []net.IP
	for _, text := range auto.GetNameservers() {
		if ip := net.ParseIP(text); ip != nil && (ip.To4() != nil) == ipv4 {
			servers = append(servers, ip)
		}
	}
	return servers
}

// searchDomains returns as many whole domains as one DHCPv4 option holds.
func searchDomains(auto *launcherv1.Autoconfiguration) []string {
	domains, room := auto.GetSearchDomains(), 255
	for i, domain := range domains {
		if room -= len(domain) + 2; room < 0 {
			return domains[:i]
		}
	}
	return domains
}
