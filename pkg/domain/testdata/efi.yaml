# EFI without Secure Boot, on a named CPU model.
apiVersion: kubevirt.io/v1
kind: VirtualMachineInstance
metadata:
  name: efi
spec:
  domain:
    cpu:
      model: Nehalem
      features: [{name: aes}, {name: popcnt, policy: disable}]
    memory: {guest: 256Mi}
    firmware:
      bootloader: {efi: {secureBoot: false}}
    devices:
      tpm: {}
      disks:
      - {name: root, disk: {bus: virtio}}
  volumes:
  - {name: root, containerDisk: {image: example.org/guest:1}}
