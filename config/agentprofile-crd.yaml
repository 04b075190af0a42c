# `driftprint controller` creates profiles with `spec.agentRef` and a `status`. `driftprint profile AGENT` prints one
# whose `spec` is the document that /schemas/agent-profile-v1.json describes.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: agentprofiles.driftprint.dev
spec:
  group: driftprint.dev
  scope: Namespaced
  names:
    kind: AgentProfile
    plural: agentprofiles
    singular: agentprofile
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:  # `.*` is `spec` in an exported profile, and `status` in the controller's
        - {name: Valid, type: string, jsonPath: '.status.conditions[?(@.type=="Valid")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Valid")].reason'}
        - {name: Evaluation, type: string, jsonPath: '.status.conditions[?(@.type=="Evaluated")].reason'}
        - {name: Health, type: string, jsonPath: .*.health.status}
        - {name: Gate, type: string, jsonPath: .*.snapshot.statistics.scores.gate}
        - {name: Runs, type: integer, jsonPath: .*.provenance.runs}
        - {name: Last run, type: date, jsonPath: .*.provenance.last_run}
        - {name: Fingerprint, type: string, jsonPath: .*.fingerprint.sum, priority: 1}
      schema:
        openAPIV3Schema:
          description: What one agent does under one configuration, and on what evidence.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              oneOf:
                - required: [agentRef]
                - required: [schema_version, agent, fingerprint, health, provenance, snapshot]
              # Nothing is pruned, so that a stored profile still matches its attestation.
              x-kubernetes-preserve-unknown-fields: true
              properties:
                agentRef:
                  description: The kagent agent in the same namespace.
                  type: object
                  required: [apiVersion, kind, name]
                  properties:
                    apiVersion: {type: string}
                    kind: {type: string}
                    name: {type: string}
                schema_version: {type: integer, enum: [1]}
                agent:
                  type: object
                  required: [name, namespace]
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    name: {type: string}
                    namespace: {type: string}
                fingerprint:
                  description: The configuration, in layers. The sum covers `behavior` and `runtime`.
                  type: object
                  required: [sum]
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    sum: {type: string, pattern: "^sha256:[0-9a-f]{64}$"}
                    behavior: {type: object, additionalProperties: {type: string}}
                    runtime: {type: object, additionalProperties: {type: string}}
                health:
                  description: How the agent was doing when the profile was exported.
                  type: object
                  required: [status]
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    status: {type: string}
                    detail: {type: string}
                provenance:
                  description: What was judged, against which baseline, and by which evaluators.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                snapshot:
                  description: Capability, tool surface, statistics and safety.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
            status:
              description: Written by the controller. It contains no prompt or secret text.
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                conditions:
                  description: Valid, Evaluated and Healthy.
                  type: array
                  items: &section {type: object, x-kubernetes-preserve-unknown-fields: true}
                agentGeneration: {type: integer, description: The generation of the agent that this status describes.}
                fingerprint: {<<: *section, description: The current manifests of the agent and its references.}
                validatedFingerprint: {<<: *section, description: The last fingerprint that passed an evaluation.}
                changes: {type: array, items: {type: string}, description: How the two fingerprints differ.}
                evaluation: {<<: *section, description: The last finished evaluation.}
                health: {<<: *section, description: The agent's current state in the service.}
                provenance: {<<: *section, description: The runs and the baseline behind `health`.}
                snapshot: {<<: *section, description: "Capability, tool surface, statistics and safety."}
