package agent

import (
	"context"
	"fmt"
	"slices"
)

// Info is the agent's account of itself.
type Info struct {
	Version  string `json:"version"`
	Commands []struct {
		Name    string `json:"name"`
		Enabled bool   `json:"enabled"`
	} `json:"supported_commands"`
}

// requiredCommands are those without which an agent counts as not supported.
var requiredCommands = []string{
	"guest-ping", "guest-info", "guest-shutdown", "guest-get-time", "guest-network-get-interfaces",
	"guest-get-fsinfo", "guest-get-host-name", "guest-get-users", "guest-get-timezone", "guest-get-osinfo",
}

// Missing lists the required commands that the agent lacks or has disabled.
func (i Info) Missing() []string {
	missing := slices.Clone(requiredCommands)
	for _, command := range i.Commands {
		if at := slices.Index(missing, command.Name); at >= 0 && command.Enabled {
			missing = slices.Delete(missing, at, at+1)
		}
	}
	return missing
}

// OS describes the guest's operating system.
type OS struct {
	ID            string `json:"id"`
	Name          string `json:"name"`
	PrettyName    string `json:"pretty-name"`
	Version       string `json:"version"`
	VersionID     string `json:"version-id"`
	KernelRelease string `json:"kernel-release"`
	KernelVersion string `json:"kernel-version"`
	Machine       string `json:"machine"`
}

// Interface is a network interface of the guest.
type Interface struct {
	Name      string `json:"name"`
	MAC       string `json:"hardware-address"`
	Addresses []struct {
		Address string `json:"ip-address"`
	} `json:"ip-addresses"`
}

// Filesystem is a mounted filesystem of the guest.
type Filesystem struct {
	Name       string `json:"name"`
	MountPoint string `json:"mountpoint"`
	Type       string `json:"type"`
	UsedBytes  int64  `json:"used-bytes"`
	TotalBytes int64  `json:"total-bytes"`
	Disks      []struct {
		Serial  string `json:"serial"`
		BusType string `json:"bus-type"`
	} `json:"disk"`
}

// User is someone logged in to the guest.
type User struct {
	Name      string  `json:"user"`
	Domain    string  `json:"domain"`
	LoginTime float64 `json:"login-time"`
}

// Load holds the guest's load averages.
type Load struct {
	One     float64 `json:"load1m"`
	Five    float64 `json:"load5m"`
	Fifteen float64 `json:"load15m"`
}

// Ping checks that the agent answers.
func (c Client) Ping(ctx context.Context) error {
	_, err := command[none, none]{name: "guest-ping"}.run(ctx, c, none{})
	return err
}

// Info returns the agent's version and commands.
func (c Client) Info(ctx context.Context) (Info, error) {
	return command[none, Info]{name: "guest-info"}.run(ctx, c, none{})
}

// OS returns the guest's operating system.
func (c Client) OS(ctx context.Context) (OS, error) {
	return command[none, OS]{name: "guest-get-osinfo"}.run(ctx, c, none{})
}

// Interfaces returns the guest's network interfaces.
func (c Client) Interfaces(ctx context.Context) ([]Interface, error) {
	return command[none, []Interface]{name: "guest-network-get-interfaces"}.run(ctx, c, none{})
}

// Filesystems returns the guest's mounted filesystems.
func (c Client) Filesystems(ctx context.Context) ([]Filesystem, error) {
	return command[none, []Filesystem]{name: "guest-get-fsinfo"}.run(ctx, c, none{})
}

// Users returns who is logged in.
func (c Client) Users(ctx context.Context) ([]User, error) {
	return command[none, []User]{name: "guest-get-users"}.run(ctx, c, none{})
}

// Load returns the load averages, which agents report since QEMU 10.0.
func (c Client) Load(ctx context.Context) (Load, error) {
	return command[none, Load]{name: "guest-get-load"}.run(ctx, c, none{})
}

// Hostname returns the guest's host name.
func (c Client) Hostname(ctx context.Context) (string, error) {
	type reply struct {
		Name string `json:"host-name"`
	}
	result, err := command[none, reply]{name: "guest-get-host-name"}.run(ctx, c, none{})
	return result.Name, err
}

// Timezone returns the guest's zone and its offset in seconds, as "UTC, 0".
func (c Client) Timezone(ctx context.Context) (string, error) {
	type reply struct {
		Zone   string `json:"zone"`
		Offset int    `json:"offset"`
	}
	result, err := command[none, reply]{name: "guest-get-timezone"}.run(ctx, c, none{})
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%s, %d", result.Zone, result.Offset), nil
}
