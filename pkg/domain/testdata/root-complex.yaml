# Every device on bus 0.
apiVersion: kubevirt.io/v1
kind: VirtualMachineInstance
metadata:
  name: root-complex
  annotations:
    kubevirt.io/placePCIDevicesOnRootComplex: "true"
spec:
  domain:
    memory: {guest: 256Mi}
    devices:
      video: {type: ramfb}
      disks:
      - {name: root, disk: {bus: virtio}}
  volumes:
  - {name: root, containerDisk: {image: example.org/guest:1}}
