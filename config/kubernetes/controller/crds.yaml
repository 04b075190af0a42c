apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: evalproviders.driftprint.dev
spec:
  group: driftprint.dev
  scope: Namespaced
  names: {kind: EvalProvider, plural: evalproviders, singular: evalprovider}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Type, type: string, jsonPath: .spec.type}
        - {name: Capabilities, type: string, jsonPath: .spec.capabilities}
        - {name: Eval set, type: string, jsonPath: .spec.defaultEvalSet.name}
      schema:
        openAPIV3Schema:
          description: Evaluates the agents of its own namespace. It cannot refer to another namespace.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              x-kubernetes-validations:
                - rule: self.type == 'Probe' || has(self.endpoint)
                  message: a provider of type Webhook requires an endpoint
                - rule: self.type == 'Webhook' || self.capabilities == ['agentDriver']
                  message: a provider of type Probe has only the capability agentDriver
              properties:
                type:
                  description: Probe is the built-in probe. Webhook is a backend that answers HTTP requests.
                  type: string
                  enum: [Probe, Webhook]
                  default: Probe
                capabilities:
                  description: agentDriver sends prompts to the agent. traceReplay judges its recorded traces.
                  type: array
                  minItems: 1
                  maxItems: 2
                  items: {type: string, enum: [agentDriver, traceReplay]}
                  default: [agentDriver]
                endpoint:
                  description: >-
                    The backend's URL or, for Probe, one that replaces the agent's A2A address. It may contain the
                    agent's {name} and {namespace}.
                  type: string
                  maxLength: 2048
                  pattern: '^https?://[^\s/@]+(/\S*)?$'
                secretRef:
                  description: A Secret whose value is sent to the endpoint in a header.
                  type: object
                  required: [name, key]
                  properties:
                    name: &name {type: string, maxLength: 253, pattern: '^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$'}
                    key: {type: string}
                    header: {type: string, pattern: '^[A-Za-z0-9-]+$', default: Authorization}
                defaultEvalSet:
                  description: The ConfigMap with the eval set, for agents that name none.
                  type: object
                  required: [name]
                  properties:
                    name: *name
                    key: {type: string, default: eval-set.yaml}
                timeoutSeconds:
                  description: The limit for one whole evaluation.
                  type: integer
                  minimum: 1
                  maximum: 86400
                  default: 1800
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: evalresults.driftprint.dev
spec:
  group: driftprint.dev
  scope: Namespaced
  names: {kind: EvalResult, plural: evalresults, singular: evalresult}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Fingerprint, type: string, jsonPath: .spec.fingerprint}
      schema:
        openAPIV3Schema:
          description: The built-in probe's last passed full evaluation, with which the next one is compared.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [fingerprint, result]
              properties:
                fingerprint: {type: string}
                result: {type: string, format: byte, description: "What `driftprint probe --save` writes, in gzip."}
