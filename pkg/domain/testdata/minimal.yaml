# One disk, and all else by default.
apiVersion: kubevirt.io/v1
kind: VirtualMachineInstance
metadata:
  name: minimal
spec:
  domain:
    memory: {guest: 256Mi}
    devices:
      disks:
      - {name: root, disk: {bus: virtio}}
  volumes:
  - {name: root, containerDisk: {image: example.org/guest:1}}
