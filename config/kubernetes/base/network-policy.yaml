# Collectors may send, Prometheus may scrape, and Driftprint may reach Collectors and DNS. Add a rule for your ingress
# controller to publish the pages, and one for a next hop that is not a Collector in this cluster.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: driftprint
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: driftprint}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: &collectors
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/name: opentelemetry-collector}  # from the Helm chart
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: opentelemetry-collector}  # from the operator
      ports: [{port: otlp-grpc}, {port: otlp-http}]
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/name: prometheus}
      ports: [{port: web}]
  egress:
    - to: *collectors
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
