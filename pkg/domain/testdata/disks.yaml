# Every bus and kind of drive, and the options of a disk.
apiVersion: kubevirt.io/v1
kind: VirtualMachineInstance
metadata:
  name: disks
  annotations:
    virtnode.io/disks: |
      data: {format: qcow2, iops: 500, bandwidth: 20Mi}
spec:
  domain:
    cpu: {cores: 2}
    memory: {guest: 256Mi}
    ioThreadsPolicy: auto
    devices:
      blockMultiQueue: true
      disks:
      - {name: root, disk: {bus: virtio}, bootOrder: 1, dedicatedIOThread: true}
      - {name: data, disk: {bus: virtio}, serial: Data-01, cache: writeback, io: threads, errorPolicy: report}
      - {name: big-blocks, disk: {bus: scsi}, blockSize: {custom: {logical: 4096, physical: 4096}}}
      - {name: legacy, disk: {bus: sata}, blockSize: {matchVolume: {}}}
      - {name: stick, disk: {bus: usb}}
      - {name: seed, cdrom: {bus: sata}}
      - {name: empty, cdrom: {bus: scsi}}
      - {name: shared, disk: {bus: virtio}, shareable: true}
      - {name: reference, disk: {bus: virtio, readonly: true, pciAddress: "0000:00:10.0"}}
      - {name: plugged, disk: {bus: virtio}}
      - {name: sixth, disk: {bus: sata}}
      - {name: seventh, disk: {bus: sata}}
  volumes:
  - {name: root, containerDisk: {image: example.org/guest:1}}
  - {name: data, persistentVolumeClaim: {claimName: data}}
  - {name: big-blocks, emptyDisk: {capacity: 1Gi}}
  - {name: legacy, ephemeral: {persistentVolumeClaim: {claimName: base}}}
  - {name: stick, configMap: {name: settings}}
  - {name: seed, cloudInitNoCloud: {userData: "#cloud-config"}}
  - {name: shared, persistentVolumeClaim: {claimName: shared}}
  - {name: reference, hostDisk: {path: /srv/disks/reference.img, type: Disk}}
  - {name: plugged, dataVolume: {name: plugged, hotpluggable: true}}
  - {name: sixth, emptyDisk: {capacity: 1Gi}}
  - {name: seventh, emptyDisk: {capacity: 1Gi}}
