# The small devices, SMBIOS strings and a clock with an offset.
apiVersion: kubevirt.io/v1
kind: VirtualMachineInstance
metadata:
  name: devices
  annotations:
    kubevirt.io/disablePCIHole64: "true"
spec:
  domain:
    memory: {guest: 256Mi}
    chassis: {manufacturer: "Smith & <Sons>", version: "2", serial: C-1, asset: A-1, sku: "S,1"}
    clock:
      utc: {offsetSeconds: -3600}
      timer: {rtc: {track: guest}, kvm: {}}
    firmware:
      uuid: 0f0e0d0c-0b0a-4908-8706-050403020100
      serial: serial-1
      bootloader: {bios: {useSerial: true}}
    devices:
      logSerialConsole: false
      rng: {}
      sound: {name: speaker}
      video: {type: virtio}
      watchdog: {name: dog, i6300esb: {action: poweroff}}
      panicDevices: [{model: hyperv}, {model: pvpanic}]
      inputs:
      - {name: pen, type: tablet, bus: usb}
      - {name: touch, type: tablet, bus: virtio}
      disks:
      - {name: root, disk: {bus: virtio}}
  volumes:
  - {name: root, containerDisk: {image: example.org/guest:1}}
