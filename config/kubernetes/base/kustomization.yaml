apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: driftprint

resources:
  - namespace.yaml
  - service-account.yaml
  - secret.yaml
  - service.yaml
  - stateful-set.yaml
  - network-policy.yaml

labels:
  - pairs: {app.kubernetes.io/name: driftprint}

# Its name ends in a hash, so a change of settings restarts the pod.
configMapGenerator:
  - name: driftprint
    files: [driftprint.yaml]
