apiVersion: v1
kind: Namespace
metadata:
  name: driftprint
  labels:
    pod-security.kubernetes.io/enforce: restricted
