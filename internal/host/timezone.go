package host

import (
	"os"
	"path/filepath"
	"strings"
)

// ZoneDir is where, below the runtime's directory, QEMU's C library looks for time zones.
const ZoneDir = "usr/share/zoneinfo"

// HasTimezone reports whether QEMU will know a zone. It takes any other for UTC, and says nothing.
func HasTimezone(runtimeDir, zone string) bool {
	if strings.ContainsAny(zone, "0123456789") && !strings.Contains(zone, "/") {
		return true // an offset, such as CET-1, needs no file
	}
	info, err := os.Stat(filepath.Join(runtimeDir, ZoneDir, zone))
	return zone == "UTC" || err == nil && info.Mode().IsRegular()
}
