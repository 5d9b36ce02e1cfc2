# A guest behind NAT whose ssh server answers on port 2222 of the node.
#
#   vnctl apply -f host-port.yaml --wait     (with your own key below)
#   ssh -p 2222 debian@NODE
apiVersion: v1
kind: Secret
metadata:
  name: host-port-keys
stringData:
  key: ssh-ed25519 YOUR-PUBLIC-KEY
---
apiVersion: kubevirt.io/v1
kind: VirtualMachineInstance
metadata:
  name: host-port
  annotations:
    virtnode.io/interfaces: |
      default:
        hostPorts:
          - {hostPort: 2222, guestPort: 22}
spec:
  domain:
    memory:
      guest: 1Gi
    devices:
      disks:
        - {name: root, disk: {bus: virtio}}
        - {name: cloud-init, disk: {bus: virtio}}
      interfaces:
        - {name: default, masquerade: {}}
  networks:
    - {name: default, pod: {}}
  accessCredentials:
    - sshPublicKey:
        source: {secret: {secretName: host-port-keys}}
        propagationMethod: {noCloud: {}}
  volumes:
    - name: root
      containerDisk:
        image: quay.io/containerdisks/debian:12
    - name: cloud-init
      cloudInitNoCloud:
        userData: "#cloud-config"
