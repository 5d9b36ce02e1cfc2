// Package fetch makes the HTTP transports for pulls and imports.
package fetch

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/virtnode/virtnode/pkg/storage/internal/errs"
)

const (
	connectTimeout = 15 * time.Second
	// stallTimeout ends a transfer that receives nothing. A slow one may take as long as it needs.
	stallTimeout = time.Minute
)

// PullTransport returns the transport for image pulls. It uses the proxy of the handler's environment.
func PullTransport() *http.Transport {
	transport := newTransport(&net.Dialer{Timeout: connectTimeout})
	transport.Proxy = http.ProxyFromEnvironment
	return transport
}

// ImportTransport returns a transport that trusts certificates (PEM) beside the
// system's, and reaches the node's own addresses only inside allowed. The check
// is made on each connection, so neither a redirect nor DNS gets around it.
// It uses no proxy, which would hide the address.
func ImportTransport(allowed []netip.Prefix, certificates []byte) (*http.Transport, error) {
	transport := newTransport(&net.Dialer{Timeout: connectTimeout, Control: func(_, address string, _ syscall.RawConn) error {
		target, err := netip.ParseAddrPort(address)
		if err != nil {
			return err
		}
		own, err := ownAddresses()
		if err != nil {
			return err
		}
		return checkAddress(target.Addr(), own, allowed)
	}})
	if len(certificates) > 0 {
		pool, err := x509.SystemCertPool()
		if err != nil {
			return nil, err
		}
		if !pool.AppendCertsFromPEM(certificates) {
			return nil, errs.Invalid("certConfigMap holds no PEM certificate")
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: pool}
	}
	return transport, nil
}

func newTransport(dialer *net.Dialer) *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return watchedConn{conn}, nil
		},
		TLSHandshakeTimeout: connectTimeout,
		IdleConnTimeout:     stallTimeout / 4,
		DisableCompression:  true,
	}
}

type watchedConn struct{ net.Conn }

func (c watchedConn) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(stallTimeout)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

func ownAddresses() ([]netip.Addr, error) {
	addresses, err := net.InterfaceAddrs()
	var own []netip.Addr
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			own = append(own, prefix.Addr())
		}
	}
	return own, err
}

// checkAddress refuses the node itself and its link-local neighbours, such as a cloud's metadata service.
func checkAddress(address netip.Addr, own []netip.Addr, allowed []netip.Prefix) error {
	address = address.Unmap().WithZone("")
	if address.IsGlobalUnicast() && !slices.Contains(own, address) {
		return nil
	}
	if slices.ContainsFunc(allowed, func(prefix netip.Prefix) bool { return prefix.Contains(address) }) {
		return nil
	}
	return errs.Invalid("%s is local to the node and not in its importAllowedAddresses", address)
}
