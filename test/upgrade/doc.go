// Package upgrade replaces an earlier release under its running VMs. `make test-upgrade` runs it.
package upgrade
