# A VirtualMachine, which is started again whenever it ends, with a web server and a readiness probe.
# Its image is the test guest's, as in hello.yaml.
apiVersion: kubevirt.io/v1
kind: VirtualMachine
metadata:
  name: web
spec:
  runStrategy: Always
  template:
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
              ports:
                - port: 80
      networks:
        - name: default
          pod: {}
      readinessProbe:
        httpGet: {port: 80}
        periodSeconds: 1
      volumes:
        - name: root
          containerDisk:
            image: oci:/mnt/guest/image
        - name: cloudinit
          cloudInitNoCloud:
            secretRef: {name: web-setup}
---
apiVersion: v1
kind: Secret
metadata:
  name: web-setup
stringData:
  userdata: |
    #!/bin/sh
    mkdir /www
    echo "Served by $(hostname)" > /www/index.html
    httpd -h /www
