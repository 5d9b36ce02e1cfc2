package network

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/types"
	corev1 "k8s.io/api/core/v1"
	v1 "kubevirt.io/api/core/v1"
)

// Resolver is a set of DNS servers and search domains.
type Resolver struct {
	Nameservers []netip.Addr `json:"nameservers,omitempty"`
	Searches    []string     `json:"searches,omitempty"`
}

// GuestDNS holds the parts of a guest's resolver that are known before the CNI result.
type GuestDNS struct {
	// Policy is what dnsPolicy selects on the node.
	Policy Resolver `json:"policy,omitzero"`
	// PreferNetwork lets the CNI result's DNS servers replace Policy.
	PreferNetwork bool `json:"preferNetwork,omitempty"`
	// Subdomain is the first search domain of a VMI with spec.subdomain.
	Subdomain string `json:"subdomain,omitempty"`
	// Extra is the VMI's dnsConfig.
	Extra Resolver `json:"extra,omitzero"`
}

// nodeResolvConfs are tried in order. The second holds the servers behind systemd-resolved's loopback stub.
var nodeResolvConfs = []string{"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"}

func (m *Manager) guestDNS(instance *v1.VirtualMachineInstance) (GuestDNS, error) {
	config := m.config.Load().GuestDNS
	node, err := readNodeResolver(config.ResolvConf)
	return planDNS(instance, config, node), err
}

func readNodeResolver(configured string) (Resolver, error) {
	paths := nodeResolvConfs
	if configured != "" {
		paths = []string{configured}
	}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil && (configured != "" || !errors.Is(err, fs.ErrNotExist)) {
			return Resolver{}, fmt.Errorf("read the node's DNS settings: %w", err)
		}
		if resolver := parseResolvConf(string(text)); len(resolver.Nameservers) > 0 {
			return resolver, nil
		}
	}
	return Resolver{}, nil
}

func parseResolvConf(text string) Resolver {
	var servers, searches []string
	for line := range strings.Lines(text) {
		if comment := strings.IndexAny(line, "#;"); comment >= 0 {
			line = line[:comment]
		}
		switch words := strings.Fields(line); {
		case len(words) < 2:
		case words[0] == "nameserver":
			servers = append(servers, words[1])
		case words[0] == "search", words[0] == "domain":
			searches = words[1:]
		}
	}
	return newResolver(servers, searches)
}

// newResolver keeps what a guest can use.
func newResolver(servers, searches []string) Resolver {
	var r Resolver
	for _, server := range servers {
		if addr, err := netip.ParseAddr(server); err == nil && reachableFromGuest(addr) {
			r.Nameservers = append(r.Nameservers, addr.Unmap())
		}
	}
	for _, domain := range searches {
		if validDomain(domain) {
			r.Searches = append(r.Searches, strings.TrimSuffix(domain, "."))
		}
	}
	return r
}

func reachableFromGuest(addr netip.Addr) bool {
	return addr.IsValid() && !addr.IsLoopback() && !addr.IsUnspecified() && addr.Zone() == ""
}

var domainPattern = regexp.MustCompile(`^[\w-]{1,63}(\.[\w-]{1,63})*\.?$`)

func validDomain(domain string) bool {
	return len(domain) <= 253 && domainPattern.MatchString(domain)
}

func planDNS(instance *v1.VirtualMachineInstance, config DNSConfig, node Resolver) GuestDNS {
	var dns GuestDNS
	spec := instance.Spec
	services := "svc." + cmp.Or(config.ClusterDomain, "cluster.local")
	switch spec.DNSPolicy {
	case corev1.DNSNone:
	case corev1.DNSDefault:
		dns.Policy = node
	default:
		dns.Policy, dns.PreferNetwork = node, true
		if len(config.Nameservers) > 0 {
			dns.Policy = Resolver{Nameservers: config.Nameservers}
		}
		var cluster []string
		if config.ClusterDomain != "" {
			cluster = []string{instance.Namespace + "." + services, services, config.ClusterDomain}
		}
		dns.Policy.Searches = newResolver(nil, slices.Concat(cluster, config.Searches, dns.Policy.Searches)).Searches
	}
	if subdomain := spec.Subdomain + "." + instance.Namespace + "." + services; validDomain(subdomain) {
		dns.Subdomain = subdomain
	}
	if spec.DNSConfig != nil {
		dns.Extra = newResolver(nil, spec.DNSConfig.Searches)
		// These are taken as given: a loopback address here means a resolver in the guest.
		for _, server := range spec.DNSConfig.Nameservers {
			if addr, err := netip.ParseAddr(server); err == nil {
				dns.Extra.Nameservers = append(dns.Extra.Nameservers, addr.WithZone(""))
			}
		}
	}
	return dns
}

// resolver returns what the guest is told on a network with the given CNI result.
func (d GuestDNS) resolver(network types.DNS) Resolver {
	base := d.Policy
	if own := newResolver(network.Nameservers, append(slices.Clip(network.Search), network.Domain)); d.PreferNetwork && len(own.Nameservers) > 0 {
		base = own
	}
	var first []string
	if d.Subdomain != "" {
		first = []string{d.Subdomain}
	}
	return Resolver{
		Nameservers: distinct(slices.Concat(base.Nameservers, d.Extra.Nameservers)),
		Searches:    distinct(slices.Concat(first, base.Searches, d.Extra.Searches)),
	}
}

// distinct drops repeats and keeps the order.
func distinct[T comparable](items []T) []T {
	seen := map[T]bool{}
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool {
		repeat := seen[item]
		seen[item] = true
		return repeat
	})
}
