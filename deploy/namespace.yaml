apiVersion: v1
kind: Namespace
metadata:
  name: virtnode
  labels:
    pod-security.kubernetes.io/enforce: privileged
