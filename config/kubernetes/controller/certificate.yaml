# For cert-manager. Without it, remove this file, create the TLS Secret, and set each webhook's `caBundle`.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: driftprint-controller
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: driftprint-controller
spec:
  secretName: driftprint-controller-tls
  dnsNames: [driftprint-controller.driftprint.svc]
  duration: 43800h  # it is its own CA, so a renewal interrupts the webhook until the pod's volume is updated
  issuerRef: {name: driftprint-controller}
