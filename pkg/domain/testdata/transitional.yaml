# virtio devices for old guests, which sit behind a PCI bridge.
apiVersion: kubevirt.io/v1
kind: VirtualMachineInstance
metadata:
  name: transitional
spec:
  startStrategy: Paused
  domain:
    memory: {guest: 256Mi}
    devices:
      useVirtioTransitional: true
      rng: {}
      sound: {name: speaker, model: ac97}
      video: {type: cirrus}
      disks:
      - {name: root, disk: {bus: virtio}}
  volumes:
  - {name: root, containerDisk: {image: example.org/guest:1}}
