package network

import (
	"io/fs"
	"os"
	"testing"
	"testing/fstest"
)

func TestOnlyEmptyLeasesAreDropped(t *testing.T) {
	dir := t.TempDir()
	check(t, "the leases", os.CopyFS(dir, fstest.MapFS{
		"sent/lan/lock": {}, "sent/lan/10.0.0.2": {}, "sent/lan/fd00::2": {}, "sent/lan/10.0.0.3": {Data: []byte("holder\r\neth0")},
	}), nil)
	check(t, "dropEmptyLeases", dropEmptyLeases(dir), nil)
	left, _ := fs.Glob(os.DirFS(dir), "*/*/*")
	check(t, "what is left", left, []string{"sent/lan/10.0.0.3", "sent/lan/lock"})
}
