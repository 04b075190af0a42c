apiVersion: v1
kind: ServiceAccount
metadata:
  name: driftprint
automountServiceAccountToken: false
