# The small test guest, which `make demo` builds and shows to its handler under /mnt/guest.
# Elsewhere, name a containerDisk such as quay.io/containerdisks/debian:12, and give it 1Gi.
apiVersion: kubevirt.io/v1
kind: VirtualMachineInstance
metadata:
  name: hello
spec:
  domain:
    memory:
      guest: 128Mi
    devices:
      disks:
        - name: root
          disk: {bus: virtio}
        - name: cloudinit
          disk: {bus: virtio}
      interfaces:
        - name: default
          masquerade: {}
  networks:
    - name: default
      pod: {}
  volumes:
    - name: root
      containerDisk:
        image: oci:/mnt/guest/image
    - name: cloudinit
      cloudInitNoCloud:
        userData: |
          #!/bin/sh
          echo "Hello from $(hostname)"
