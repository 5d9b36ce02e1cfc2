// Package e2e tests the real binaries with real guests. `make test` runs it, with the build tag e2e.
package e2e
