# Dedicated CPUs, hugepages and NUMA passthrough. It needs a node that has them.
apiVersion: kubevirt.io/v1
kind: VirtualMachineInstance
metadata:
  name: realtime
spec:
  domain:
    cpu:
      model: host-passthrough
      cores: 2
      threads: 2
      dedicatedCpuPlacement: true
      isolateEmulatorThread: true
      numa: {guestMappingPassthrough: {}}
      realtime: {mask: "0-3,^0"}
    memory: {guest: 2Gi, hugepages: {pageSize: 1Gi}}
    ioThreadsPolicy: shared
    devices:
      disks:
      - {name: root, disk: {bus: virtio}}
  volumes:
  - {name: root, containerDisk: {image: example.org/guest:1}}
