// Package deb tests the Debian package under systemd, in a VM: make test-deb.
package deb
