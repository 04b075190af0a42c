# Empty on purpose: the pod waits until `fingerprint-key` is here. Applying this file again keeps it.
apiVersion: v1
kind: Secret
metadata:
  name: driftprint-controller
type: Opaque
