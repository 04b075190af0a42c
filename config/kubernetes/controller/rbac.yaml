# The controller cannot change an agent or anything that an agent uses, and it cannot read Secrets. A namespace grants
# it `get` on a provider's Secret with a Role of its own.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: driftprint-controller
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: driftprint-controller
rules:
  - apiGroups: [kagent.dev]
    resources: [agents, sandboxagents, modelconfigs, mcpservers, remotemcpservers]
    verbs: [list, watch]
  - apiGroups: [api.kagent.dev]
    resources: [agents, agenttemplates, harnesses, egresspolicies, modelconfigs, remotemcpservers]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]  # prompts, eval sets and attestations
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [deployments]  # whether old pods remain
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces]  # whether an agent that uses a shared resource has opted in
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [driftprint.dev]
    resources: [evalproviders]
    verbs: [list, watch]
  - apiGroups: [driftprint.dev]
    resources: [agentprofiles]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [driftprint.dev]
    resources: [agentprofiles/status]
    verbs: [update]
  - apiGroups: [driftprint.dev]
    resources: [evalresults]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: driftprint-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: driftprint-controller}
subjects:
  - {kind: ServiceAccount, name: driftprint-controller, namespace: driftprint}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: driftprint-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [driftprint.dev]
    resources: [agentprofiles, evalproviders, evalresults]
    verbs: [get, list, watch]
