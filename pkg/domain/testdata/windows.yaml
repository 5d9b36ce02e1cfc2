# Secure Boot and a TPM with persistent state, Hyper-V and timers.
apiVersion: kubevirt.io/v1
kind: VirtualMachine
metadata:
  name: windows
spec:
  runStrategy: Always
  template:
    spec:
      domain:
        cpu: {cores: 2}
        memory: {guest: 512Mi}
        firmware:
          bootloader: {efi: {persistent: true}}
        clock:
          timezone: Europe/Oslo
          timer: {hpet: {present: false}, pit: {tickPolicy: delay}, rtc: {tickPolicy: catchup}, hyperv: {}}
        features:
          apic: {endOfInterrupt: true}
          smm: {}
          kvm: {hidden: true}
          pvspinlock: {enabled: false}
          hyperv:
            relaxed: {}
            vapic: {}
            spinlocks: {spinlocks: 8191}
            synictimer: {direct: {}}
            vendorid: {vendorid: virtnode}
            tlbflush: {}
            ipi: {}
            runtime: {}
            reset: {}
            frequencies: {}
        devices:
          tpm: {persistent: true}
          interfaces:
          - {name: default, masquerade: {}, model: e1000e}
      networks:
      - {name: default, pod: {}}
      volumes:
      - {name: root, persistentVolumeClaim: {claimName: windows}}
