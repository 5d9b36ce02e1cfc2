package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	nodev1 "github.com/virtnode/virtnode/proto/virtnode/node/v1"
)

func (a *app) debugCommand() *cobra.Command {
	return group("debug", "Look inside VMs and the handler",
		a.vmCommand("xml NAME", "Print the live domain, or the last one of an instance that has ended", func(ctx context.Context, vm *nodev1.VmRef, _ []string) error {
			response, err := a.client.Debug.GetDomainXml(ctx, &nodev1.GetDomainXmlRequest{Vm: vm})
			if err != nil {
				return err
			}
			return errorOf(fmt.Fprintln(a.out, strings.TrimSpace(response.Xml)))
		}),
		a.qmpCommand(),
		a.fileCommand("bundle", "Save a VM's record, XML and logs, without its secrets", "-debug.tar.gz", func(ctx context.Context, vm *nodev1.VmRef, path string) error {
			return download(a, path, private, func() (grpc.ServerStreamingClient[nodev1.BundleResponse], error) {
				return a.client.Debug.Bundle(ctx, &nodev1.BundleRequest{Vm: vm})
			})
		}),
		a.command("metrics", "Print what a Prometheus scrape returns", func(ctx context.Context, _ []string) error {
			response, err := a.client.Debug.GetMetrics(ctx, &nodev1.GetMetricsRequest{})
			if err != nil {
				return err
			}
			return errorOf(fmt.Fprint(a.out, response.Text))
		}),
		a.command("log-level [LEVEL]", "Show the log level, or set it to debug, info, warn or error", func(ctx context.Context, args []string) error {
			response, err := a.client.Debug.SetLogLevel(ctx, &nodev1.SetLogLevelRequest{Level: strings.Join(args, "")})
			if err != nil {
				return err
			}
			return errorOf(fmt.Fprintln(a.out, response.Level))
		}),
		a.pprofCommand(),
	)
}

func (a *app) qmpCommand() *cobra.Command {
	command := a.vmCommand("qmp NAME COMMAND", "Send a command to QEMU's monitor, without libvirt", func(ctx context.Context, vm *nodev1.VmRef, args []string) error {
		request := strings.TrimSpace(args[0])
		if !strings.HasPrefix(request, "{") {
			request = fmt.Sprintf(`{"execute":%q}`, request)
		}
		response, err := a.client.Debug.RunQmp(ctx, &nodev1.RunQmpRequest{Vm: vm, CommandJson: request})
		if err != nil {
			return err
		}
		return new(format).print(a.out, []byte(response.ReplyJson))
	})
	command.Long = "Send a command, by name or as JSON, to QEMU's second monitor. It answers when libvirt is stuck.\nlibvirt does not learn of changes made this way."
	command.Example = `  vnctl debug qmp web query-status` + "\n" + `  vnctl debug qmp web '{"execute":"qom-list","arguments":{"path":"/machine"}}'`
	return command
}

func (a *app) pprofCommand() *cobra.Command {
	var seconds *uint32
	command := a.command("pprof PROFILE [FILE]", "Save a profile of the handler: cpu, heap, allocs, goroutine or goroutineleak", func(ctx context.Context, args []string) error {
		path := cmp.Or(strings.Join(args[1:], ""), args[0]+".pprof")
		err := download(a, path, private, func() (grpc.ServerStreamingClient[nodev1.ProfileResponse], error) {
			return a.client.Debug.Profile(ctx, &nodev1.ProfileRequest{Name: args[0], Seconds: *seconds})
		})
		return a.reportWritten(path, err)
	})
	seconds = command.Flags().Uint32("seconds", 10, "how long a CPU profile runs")
	return command
}
