# The defaults of arm64. It needs a node of that architecture.
apiVersion: kubevirt.io/v1
kind: VirtualMachineInstance
metadata:
  name: arm64
spec:
  architecture: arm64
  domain:
    memory: {guest: 1Gi}
    devices:
      disks:
      - {name: seed, cdrom: {}}
  volumes:
  - {name: root, containerDisk: {image: example.org/guest:1}}
  - {name: seed, cloudInitNoCloud: {userData: "#cloud-config"}}
