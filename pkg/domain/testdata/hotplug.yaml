# Room for more sockets and memory, and an I/O thread pool.
apiVersion: kubevirt.io/v1
kind: VirtualMachineInstance
metadata:
  name: hotplug
spec:
  domain:
    cpu: {sockets: 1, cores: 2, maxSockets: 3}
    memory: {guest: 256Mi, maxGuest: 1Gi}
    ioThreadsPolicy: supplementalPool
    ioThreads: {supplementalPoolThreadCount: 2}
    devices:
      disks:
      - {name: root, disk: {bus: virtio}}
      - {name: scratch, disk: {bus: virtio}}
  volumes:
  - {name: root, containerDisk: {image: example.org/guest:1}}
  - {name: scratch, emptyDisk: {capacity: 1Gi}}
