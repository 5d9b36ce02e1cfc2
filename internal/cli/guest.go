package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/spf13/cobra"
	v1 "kubevirt.io/api/core/v1"

	nodev1 "github.com/virtnode/virtnode/proto/virtnode/node/v1"
)

type jsonResponse interface{ GetJson() string }

// guestQuery returns a command that asks the agent, and shows the answer T as a table or as it came.
func (a *app) guestQuery[T any](name, short string, ask func(context.Context, *nodev1.VmRef) (jsonResponse, error), show func(T) *table) *cobra.Command {
	var output *format
	command := a.vmCommand(name+" NAME", short, func(ctx context.Context, vm *nodev1.VmRef, _ []string) error {
		response, err := ask(ctx, vm)
		if err != nil {
			return err
		}
		if output.structured() {
			return output.print(a.out, []byte(response.GetJson()))
		}
		var answer T
		if err := json.Unmarshal([]byte(response.GetJson()), &answer); err != nil {
			return err
		}
		return show(answer).flush()
	})
	output = addFormat(command)
	return command
}

func (a *app) guestCommand() *cobra.Command {
	return group("guest", "Ask the guest agent",
		a.guestQuery("info", "Show the guest's OS, host name and agent", func(ctx context.Context, vm *nodev1.VmRef) (jsonResponse, error) {
			return a.client.Guest.GetGuestInfo(ctx, &nodev1.GetGuestInfoRequest{Vm: vm})
		}, a.showGuestInfo),
		a.guestQuery("fs", "List the guest's filesystems", func(ctx context.Context, vm *nodev1.VmRef) (jsonResponse, error) {
			return a.client.Guest.ListFilesystems(ctx, &nodev1.ListFilesystemsRequest{Vm: vm})
		}, a.showFilesystems),
		a.guestQuery("users", "List who is logged in to the guest", func(ctx context.Context, vm *nodev1.VmRef) (jsonResponse, error) {
			return a.client.Guest.ListUsers(ctx, &nodev1.ListUsersRequest{Vm: vm})
		}, a.showUsers),
	)
}

func (a *app) showGuestInfo(info v1.VirtualMachineInstanceGuestAgentInfo) *table {
	var disabled []string
	for _, command := range info.SupportedCommands {
		if !command.Enabled {
			disabled = append(disabled, command.Name)
		}
	}
	t := newTable(a.out)
	t.field("Hostname", info.Hostname)
	t.field("OS", cmp.Or(info.OS.PrettyName, info.OS.Name))
	t.field("Kernel", strings.TrimSpace(info.OS.KernelRelease+" "+info.OS.Machine))
	t.field("Timezone", info.Timezone)
	t.field("Filesystems", info.FSFreezeStatus)
	t.field("Agent", fmt.Sprintf("%s, with %d commands", info.GAVersion, len(info.SupportedCommands)-len(disabled)))
	t.field("Disabled", strings.Join(disabled, ", "))
	return t
}

func (a *app) showFilesystems(list v1.VirtualMachineInstanceFileSystemList) *table {
	t := newTable(a.out, "MOUNT POINT", "DEVICE", "TYPE", "SIZE", "USED", "USE%", "DISKS")
	for _, fs := range list.Items {
		var disks []string
		for _, disk := range fs.Disk {
			disks = append(disks, disk.BusType+ifSet(disk.Serial, ":"+disk.Serial))
		}
		share := ifSet(fs.TotalBytes, fmt.Sprintf("%.0f%%", 100*float64(fs.UsedBytes)/float64(fs.TotalBytes)))
		t.row(fs.MountPoint, fs.DiskName, fs.FileSystemType, size(fs.TotalBytes), size(fs.UsedBytes), share, strings.Join(disks, ","))
	}
	return t
}

func (a *app) showUsers(list v1.VirtualMachineInstanceGuestOSUserList) *table {
	t := newTable(a.out, "USER", "DOMAIN", "LOGGED IN")
	for _, user := range list.Items {
		t.row(user.UserName, user.Domain, time.Unix(int64(user.LoginTime), 0).Format(time.RFC3339))
	}
	return t
}

func (a *app) freezeCommand() *cobra.Command {
	var thawAfter *time.Duration
	command := a.actionCommand("freeze", "Flush and freeze a guest's filesystems", "frozen", func(ctx context.Context, vm *nodev1.VmRef) error {
		return errorOf(a.client.Guest.Freeze(ctx, &nodev1.FreezeRequest{Vm: vm, ThawAfterSeconds: new(wholeSeconds(*thawAfter))}))
	})
	thawAfter = command.Flags().Duration("thaw-after", 5*time.Minute, "thaw by itself after this long; 0 is never")
	return command
}

// wholeSeconds rounds up, since zero means never.
func wholeSeconds(duration time.Duration) int64 { return int64(math.Ceil(duration.Seconds())) }

func (a *app) thawCommand() *cobra.Command {
	return a.actionCommand("thaw", "Thaw a guest's filesystems", "thawed", func(ctx context.Context, vm *nodev1.VmRef) error {
		return errorOf(a.client.Guest.Thaw(ctx, &nodev1.ThawRequest{Vm: vm}))
	})
}
