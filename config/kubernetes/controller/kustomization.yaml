# Apply config/agentprofile-crd.yaml and ../base first. docs/controller.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: driftprint

resources:
  - crds.yaml
  - rbac.yaml
  - secret.yaml
  - certificate.yaml
  - deployment.yaml
  - service.yaml
  - network-policy.yaml
  - webhook.yaml

labels:
  - pairs: {app.kubernetes.io/name: driftprint-controller}

# Add the public keys of `controller.attestation_keys` to `files`.
configMapGenerator:
  - name: driftprint-controller
    files: [driftprint.yaml]
