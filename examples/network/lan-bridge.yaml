# A guest with an address of its own on the node's LAN. The node's NIC must be a port of the bridge br0,
# and the handler's configuration must have "allowedCNILinks: [br0]".
#
#   vnctl apply -f lan-bridge.yaml --wait     (with your own key and LAN below)
#   ssh debian@192.168.1.50
apiVersion: v1
kind: Secret
metadata:
  name: lan-bridge-keys
stringData:
  key: ssh-ed25519 YOUR-PUBLIC-KEY
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: lan
spec:
  # Without "ipam", the guest takes its address from the LAN's own DHCP server.
  config: |
    {
      "cniVersion": "1.0.0",
      "type": "bridge",
      "bridge": "br0",
      "ipam": {
        "type": "static",
        "addresses": [{"address": "192.168.1.50/24", "gateway": "192.168.1.1"}],
        "routes": [{"dst": "0.0.0.0/0"}]
      },
      "dns": {"nameservers": ["192.168.1.1"]}
    }
---
apiVersion: kubevirt.io/v1
kind: VirtualMachineInstance
metadata:
  name: lan-bridge
spec:
  domain:
    memory:
      guest: 1Gi
    devices:
      disks:
        - {name: root, disk: {bus: virtio}}
        - {name: cloud-init, disk: {bus: virtio}}
      interfaces:
        - {name: lan, bridge: {}}
  networks:
    - {name: lan, multus: {networkName: lan, default: true}}
  accessCredentials:
    - sshPublicKey:
        source: {secret: {secretName: lan-bridge-keys}}
        propagationMethod: {noCloud: {}}
  volumes:
    - name: root
      containerDisk:
        image: quay.io/containerdisks/debian:12
    - name: cloud-init
      cloudInitNoCloud:
        userData: "#cloud-config"
