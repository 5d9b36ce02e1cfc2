# Host devices, SR-IOV, a LUN and VSOCK. It needs a node that has them.
apiVersion: kubevirt.io/v1
kind: VirtualMachineInstance
metadata:
  name: passthrough
spec:
  domain:
    memory: {guest: 4Gi}
    devices:
      autoattachVSOCK: true
      hostDevices:
      - {name: crypto, deviceName: example.org/crypto}
      gpus:
      - {name: first, deviceName: example.org/gpu}
      interfaces:
      - {name: fast, sriov: {}}
      disks:
      - {name: san, lun: {}}
  networks:
  - {name: fast, multus: {networkName: sriov}}
  volumes:
  - {name: san, persistentVolumeClaim: {claimName: san}}
status:
  VSOCKCID: 42
