package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/virtnode/virtnode/pkg/chunk"
	nodev1 "github.com/virtnode/virtnode/proto/virtnode/node/v1"
)

// private is the mode of files that hold a guest's or the node's insides.
const private = 0o600

// download writes the data of a stream to a file, or to standard output for "-".
func download[M any, P interface {
	*M
	chunk.Message
}](a *app, path string, mode os.FileMode, open func() (grpc.ServerStreamingClient[M], error)) error {
	return a.writeOutput(path, mode, func(w io.Writer) error {
		stream, err := open()
		if err != nil {
			return err
		}
		return chunk.Copy(w, func() (P, error) { return stream.Recv() })
	})
}

// fileCommand returns a command that saves something of a VM, by default as its name with a suffix.
func (a *app) fileCommand(name, short, suffix string, save func(ctx context.Context, vm *nodev1.VmRef, path string) error) *cobra.Command {
	var output *string
	command := a.vmCommand(name+" NAME [FILE]", short, func(ctx context.Context, vm *nodev1.VmRef, args []string) error {
		path := cmp.Or(strings.Join(args, ""), *output, vm.Name+suffix)
		return a.reportWritten(path, save(ctx, vm, path))
	})
	output = command.Flags().StringP("output", "o", "", "the `FILE`, or - for standard output (default NAME"+suffix+")")
	return command
}

func (a *app) reportWritten(path string, err error) error {
	if err == nil && path != "-" {
		fmt.Fprintln(a.out, "wrote", safe(path))
	}
	return err
}

func (a *app) screenshotCommand() *cobra.Command {
	return a.fileCommand("screenshot", "Save the display as PNG", ".png", func(ctx context.Context, vm *nodev1.VmRef, path string) error {
		return download(a, path, 0o644, func() (grpc.ServerStreamingClient[nodev1.ScreenshotResponse], error) {
			return a.client.Guest.Screenshot(ctx, &nodev1.ScreenshotRequest{Vm: vm})
		})
	})
}

func (a *app) dumpCommand() *cobra.Command {
	return a.fileCommand("dump", "Save the guest's memory as an ELF core; the guest pauses meanwhile", ".memory.dump", func(ctx context.Context, vm *nodev1.VmRef, path string) error {
		return download(a, path, private, func() (grpc.ServerStreamingClient[nodev1.DumpMemoryResponse], error) {
			return a.client.Guest.DumpMemory(ctx, &nodev1.DumpMemoryRequest{Vm: vm})
		})
	})
}
