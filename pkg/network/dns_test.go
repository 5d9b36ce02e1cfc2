package network

import (
	"testing"

	"github.com/containernetworking/cni/pkg/types"
	v1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func resolverOf(servers []string, searches ...string) Resolver {
	r := Resolver{Searches: searches}
	for _, server := range servers {
		r.Nameservers = append(r.Nameservers, addr(server))
	}
	return r
}

func TestParseResolvConf(t *testing.T) {
	got := parseResolvConf(`
# nameserver 192.0.2.9
nameserver 127.0.0.53
nameserver 192.0.2.1 ; the first
nameserver fe80::1%eth0
nameserver 2001:db8::1
nameserver
domain old.example
search a.example. . b.example
options ndots:5`)
	check(t, "resolver", got, resolverOf([]string{"192.0.2.1", "2001:db8::1"}, "a.example", "b.example"))
}

func TestGuestResolver(t *testing.T) {
	node := resolverOf([]string{"192.0.2.1"}, "node.example")
	network := types.DNS{Nameservers: []string{"192.0.2.2"}, Domain: "cni.example"}
	cluster := DNSConfig{Nameservers: resolverOf([]string{"192.0.2.3"}).Nameservers, ClusterDomain: "k.example"}
	for name, c := range map[string]struct {
		spec    string
		config  DNSConfig
		node    Resolver
		network types.DNS
		want    Resolver
	}{
		"no server anywhere": {},
		"the node's":         {node: node, want: node},
		"the network's wins": {config: cluster, node: node, network: network, want: resolverOf([]string{"192.0.2.2"}, "cni.example")},
		"a cluster's": {
			spec: "subdomain: db", config: cluster, node: node,
			want: resolverOf([]string{"192.0.2.3"}, "db.shop.svc.k.example", "shop.svc.k.example", "svc.k.example", "k.example"),
		},
		"policy Default": {spec: "dnsPolicy: Default", config: cluster, node: node, network: network, want: node},
		"policy None": {
			spec: "{dnsPolicy: None, dnsConfig: {nameservers: [127.0.0.1], searches: [own.example.]}}", node: node, network: network,
			want: resolverOf([]string{"127.0.0.1"}, "own.example"),
		},
		"dnsConfig is merged": {
			spec: "dnsConfig: {nameservers: [192.0.2.4, 192.0.2.1], searches: [node.example, own.example]}", node: node,
			want: resolverOf([]string{"192.0.2.1", "192.0.2.4"}, "node.example", "own.example"),
		},
	} {
		instance := &v1.VirtualMachineInstance{}
		instance.Namespace = "shop"
		if err := yaml.UnmarshalStrict([]byte(c.spec), &instance.Spec); err != nil {
			t.Fatal(err)
		}
		check(t, name, planDNS(instance, c.config, c.node).resolver(c.network), c.want)
	}
}
