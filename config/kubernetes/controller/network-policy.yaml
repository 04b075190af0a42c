# The controller may read the service's API. No selector matches the API server on every cluster, so the controller's
# own ingress is not restricted here.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: driftprint-from-controller
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: driftprint}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: driftprint-controller}
      ports: [{port: web}]
