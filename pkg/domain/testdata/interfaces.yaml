# NIC models and options. One NIC shares its name with a disk.
apiVersion: kubevirt.io/v1
kind: VirtualMachineInstance
metadata:
  name: interfaces
spec:
  domain:
    cpu: {sockets: 2}
    memory: {guest: 256Mi}
    devices:
      networkInterfaceMultiqueue: true
      disks:
      - {name: main, disk: {bus: virtio}, bootOrder: 1}
      interfaces:
      - {name: main, masquerade: {}, macAddress: 02-00-5E-10-00-01, acpiIndex: 1}
      - {name: old, bridge: {}, model: e1000, bootOrder: 2}
      - {name: express, bridge: {}, model: e1000e, state: down}
      - {name: fixed, bridge: {}, model: rtl8139, pciAddress: "0000:14:03.0"}
      - {name: gone, bridge: {}, state: absent}
  networks:
  - {name: main, pod: {}}
  - {name: old, multus: {networkName: lan}}
  - {name: express, multus: {networkName: lan}}
  - {name: fixed, multus: {networkName: lan}}
  - {name: gone, multus: {networkName: lan}}
  volumes:
  - {name: main, containerDisk: {image: example.org/guest:1}}
