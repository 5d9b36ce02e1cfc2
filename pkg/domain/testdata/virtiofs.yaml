# A shared directory.
apiVersion: kubevirt.io/v1
kind: VirtualMachineInstance
metadata:
  name: virtiofs
spec:
  domain:
    memory: {guest: 256Mi}
    devices:
      filesystems:
      - {name: settings, virtiofs: {}}
      disks:
      - {name: root, disk: {bus: virtio}}
  volumes:
  - {name: root, containerDisk: {image: example.org/guest:1}}
  - {name: settings, configMap: {name: settings}}
