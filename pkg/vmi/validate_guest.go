package vmi

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	v1 "kubevirt.io/api/core/v1"
)

const maxUserNameLength = 256

func (c *checker) probes() {
	spec := &c.instance.Spec
	if probe := spec.ReadinessProbe; probe != nil {
		c.probe(specPath("readinessProbe"), probe)
	}
	if probe, path := spec.LivenessProbe, specPath("livenessProbe"); probe != nil {
		c.probe(path, probe)
		c.check(probe.SuccessThreshold == 1, path.Child("successThreshold"), "must be 1")
		c.check(orZero(spec.StartStrategy) != v1.StartStrategyPaused, path, "cannot be used with startStrategy Paused")
	}
}

func (c *checker) probe(path *field.Path, probe *v1.Probe) {
	c.exactlyOne(path, probe.Handler)
	c.between(path.Child("initialDelaySeconds"), int64(probe.InitialDelaySeconds), 0, math.MaxInt32)
	c.between(path.Child("timeoutSeconds"), int64(probe.TimeoutSeconds), 1, math.MaxInt32)
	c.between(path.Child("periodSeconds"), int64(probe.PeriodSeconds), 1, math.MaxInt32)
	c.between(path.Child("successThreshold"), int64(probe.SuccessThreshold), 1, math.MaxInt32)
	c.between(path.Child("failureThreshold"), int64(probe.FailureThreshold), 1, math.MaxInt32)
	if probe.Exec != nil && len(probe.Exec.Command) == 0 {
		c.require(path.Child("exec", "command"), "")
	}
	if tcp := probe.TCPSocket; tcp != nil {
		c.probeTarget(path.Child("tcpSocket"), tcp.Host, tcp.Port)
	}
	if http, path := probe.HTTPGet, path.Child("httpGet"); http != nil {
		c.probeTarget(path, http.Host, http.Port)
		c.text(path.Child("path"), http.Path, maxPathLength)
		c.check(http.Protocol == nil, path.Child("protocol"), "probes speak HTTP/1.1 only")
		c.optionalOneOf(path.Child("scheme"), http.Scheme, corev1.URISchemeHTTP, corev1.URISchemeHTTPS)
		for i, header := range http.HTTPHeaders {
			c.name(path.Child("httpHeaders").Index(i).Child("name"), header.Name, validation.IsHTTPHeaderName)
			c.text(path.Child("httpHeaders").Index(i).Child("value"), header.Value, maxPathLength)
		}
	}
}

func (c *checker) probeTarget(path *field.Path, host string, port intstr.IntOrString) {
	c.check(slices.ContainsFunc(c.instance.Spec.Networks, func(network v1.Network) bool { return isPrimary(&network) }), path, "needs the pod network")
	c.check(host == "", path.Child("host"), "a probe goes only to the guest")
	if number := ProbePort(c.instance, port); port.Type == intstr.Int {
		c.port(path.Child("port"), number)
	} else if number == 0 {
		c.invalid(path.Child("port"), port.StrVal, "no port of the pod network's interface has this name")
	}
}

// ProbePort returns the number of a probe's port, which may be given by a name from the primary interface's ports.
func ProbePort(instance *v1.VirtualMachineInstance, port intstr.IntOrString) int32 {
	if port.Type == intstr.Int {
		return port.IntVal
	}
	primary := first(Interfaces(instance), func(iface v1.Interface) bool { return isPrimary(Network(instance, iface.Name)) })
	return orZero(first(orZero(primary).Ports, func(p v1.Port) bool { return p.Name == port.StrVal })).Port
}

func (c *checker) credentials() {
	for i, credential := range c.instance.Spec.AccessCredentials {
		path := specPath("accessCredentials").Index(i)
		c.exactlyOne(path, credential)
		if key, path := credential.SSHPublicKey, path.Child("sshPublicKey"); key != nil {
			c.objectName(path.Child("source", "secret", "secretName"), orZero(key.Source.Secret).SecretName)
			c.keyPropagation(path.Child("propagationMethod"), key.PropagationMethod)
		}
		if password, path := credential.UserPassword, path.Child("userPassword"); password != nil {
			c.objectName(path.Child("source", "secret", "secretName"), orZero(password.Source.Secret).SecretName)
			c.exactlyOne(path.Child("propagationMethod"), password.PropagationMethod)
		}
	}
}

func (c *checker) keyPropagation(path *field.Path, method v1.SSHPublicKeyAccessCredentialPropagationMethod) {
	c.exactlyOne(path, method)
	seed := orZero(first(c.instance.Spec.Volumes, func(volume v1.Volume) bool { return cloudInit(volume) != nil }))
	c.check(method.NoCloud == nil || seed.CloudInitNoCloud != nil, path.Child("noCloud"), "needs a cloudInitNoCloud volume")
	c.check(method.ConfigDrive == nil || seed.CloudInitConfigDrive != nil, path.Child("configDrive"), "needs a cloudInitConfigDrive volume")
	if agent, path := method.QemuGuestAgent, path.Child("qemuGuestAgent", "users"); agent != nil {
		if len(agent.Users) == 0 {
			c.require(path, "")
		}
		for i, user := range agent.Users {
			c.word(path.Index(i), user, `-_.@$\ `, maxUserNameLength)
		}
	}
}
