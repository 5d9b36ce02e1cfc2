package client

import (
	"context"
	"fmt"

	nodev1 "github.com/virtnode/virtnode/proto/virtnode/node/v1"
)

// WaitForMigration follows the migration of a VM, as Migrate returned it, until the source has let go of it.
// It fails with the reason if the migration does, or if its outcome is unknown. onProgress, unless nil, sees each step.
func (c *Client) WaitForMigration(ctx context.Context, from *nodev1.Vm, onProgress func(*nodev1.MigrationProgress)) (*nodev1.MigrationProgress, error) {
	vm, err := c.follow(ctx, from, func(vm *nodev1.Vm) (done bool, err error) {
		progress := vm.Migration
		if progress.GetUid() != from.Migration.GetUid() {
			return true, fmt.Errorf("another migration of %s has begun", vm.Name)
		}
		if onProgress != nil {
			onProgress(progress)
		}
		switch {
		case progress.Failure != "":
			return true, fmt.Errorf("%s did not move: %s", vm.Name, progress.Failure)
		case vm.Summary.Reason == "MigrationUnsettled":
			return true, fmt.Errorf("%s: %s", vm.Name, vm.Summary.Message)
		}
		return progress.Ended && vm.Summary.AtRest, nil
	})
	return vm.GetMigration(), err
}
