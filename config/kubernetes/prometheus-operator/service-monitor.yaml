apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: driftprint
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: driftprint}
  endpoints:
    - port: web
      interval: 30s
      authorization:
        credentials: {name: driftprint, key: read-token}
      # The pod's name outlives its address, so series go on across a restart.
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_name], targetLabel: instance}
