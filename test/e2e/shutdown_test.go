//go:build e2e

package e2e

import (
	"os"
	"testing"

	v1 "kubevirt.io/api/core/v1"

	nodev1 "github.com/virtnode/virtnode/proto/virtnode/node/v1"
	h "github.com/virtnode/virtnode/test/harness"
)

func TestShutDownGuests(t *testing.T) {
	t.Parallel()
	n := h.NewNode(t, "spareJail: false")
	n.Apply(h.YAML(h.Blank(h.VMI("bare")), h.YAML(h.VirtualMachine(h.Blank(h.VMI("owned")), v1.RunStrategyRerunOnFailure))), "--wait")
	first := n.Describe("owned").Vm.Uid
	n.Stop()

	n.Config = "broken: ["
	command := n.HandlerCommand()
	command.Args, command.Stderr = append(command.Args, "--shut-down-guests"), os.Stderr
	h.Check(t, n.Do(command.Run))
	h.Equal(t, "the jails left", len(h.Must(os.ReadDir(n.State("jails")))(t)), 0)

	n.Config = "spareJail: false"
	n.Start()
	n.AwaitEnd("bare", v1.Failed, "NodeShutdown")
	n.Await("owned", "a new instance", func(vm *nodev1.Vm) bool { return vm.Uid != first && vm.Summary.State == "Running" })
}
