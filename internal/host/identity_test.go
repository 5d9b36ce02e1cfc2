package host

import (
	"os"
	"testing"
)

func TestRootsGetSlotsOfTheirOwn(t *testing.T) {
	slotsDir, first, second := t.TempDir(), t.TempDir(), t.TempDir()
	claim := func(root, slotsDir string) Identity {
		t.Helper()
		identity, err := ClaimIdentity(root, slotsDir)
		if err != nil {
			t.Fatal(err)
		}
		return identity
	}
	a, b := claim(first, slotsDir), claim(second, slotsDir)
	if a.Slot == b.Slot || a.ID() == b.ID() || a.Seed == b.Seed || claim(second, slotsDir) != b {
		t.Errorf("got %+v and %+v", a, b)
	}
	if afterReboot := claim(second, t.TempDir()); afterReboot != b {
		t.Errorf("after a reboot it is %+v, and was %+v", afterReboot, b)
	}
	if err := os.RemoveAll(first); err != nil {
		t.Fatal(err)
	}
	if c := claim(t.TempDir(), slotsDir); c.Slot != a.Slot {
		t.Errorf("the slot of a deleted root was not reused: %+v", c)
	}
}
