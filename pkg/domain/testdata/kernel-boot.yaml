# A kernel from an image, with Ignition and ACPI tables, and few devices.
apiVersion: kubevirt.io/v1
kind: VirtualMachineInstance
metadata:
  name: kernel-boot
  annotations:
    kubevirt.io/ignitiondata: '{"ignition": {"version": "3.4.0"}}'
spec:
  domain:
    memory: {guest: 256Mi}
    firmware:
      acpi: {slicNameRef: tables, msdmNameRef: tables}
      kernelBoot:
        kernelArgs: console=ttyS0 quiet
        container: {image: example.org/kernel:1, kernelPath: /boot/vmlinuz, initrdPath: /boot/initrd}
    devices:
      disableHotplug: true
      autoattachPodInterface: false
      autoattachGraphicsDevice: false
      autoattachMemBalloon: false
  volumes:
  - {name: tables, secret: {secretName: tables}}
