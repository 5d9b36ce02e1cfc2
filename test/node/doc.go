// Package node tests what needs KVM, NUMA, SMT, vhost or an IOMMU. `make test-node` runs it
// inside the VM that README.md describes, with the build tag node.
package node
