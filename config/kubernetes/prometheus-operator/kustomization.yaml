# The base, scraped and alerted on by the Prometheus operator.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: driftprint

resources:
  - ../base
  - service-monitor.yaml
  - rules.yaml

# Add the label that your Prometheus selects monitors and rules by, such as `release: kube-prometheus-stack`.
labels:
  - pairs: {app.kubernetes.io/name: driftprint}
