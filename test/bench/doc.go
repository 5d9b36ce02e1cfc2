// Package bench measures virtnode beside plain libvirt in the same run. `make bench` runs it, with the build tag bench.
// A missed goal is printed, and fails nothing: only work that goes wrong does.
package bench
