apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: driftprint
  annotations:
    cert-manager.io/inject-ca-from: driftprint/driftprint-controller
webhooks:
  # It only warns, and a request is admitted if the controller is down or slow.
  - name: warn.driftprint.dev
    failurePolicy: Ignore
    timeoutSeconds: 3
    clientConfig:
      service: {name: driftprint-controller, namespace: driftprint, path: /warn}
    namespaceSelector:
      matchExpressions:
        - {key: driftprint.dev/admission, operator: NotIn, values: [enforce]}
        - &exempt {key: kubernetes.io/metadata.name, operator: NotIn, values: [driftprint, kube-system]}
    admissionReviewVersions: [v1]
    sideEffects: None
    rules: &rules
      - operations: [CREATE, UPDATE]
        apiGroups: [kagent.dev, api.kagent.dev]
        apiVersions: [v1alpha2, v1alpha3]
        resources: [agents, sandboxagents, agenttemplates, harnesses, egresspolicies, modelconfigs, remotemcpservers]
      - operations: [CREATE, UPDATE]
        apiGroups: [kagent.dev]
        apiVersions: [v1alpha1]
        resources: [mcpservers]
      - operations: [CREATE, UPDATE]
        apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps]
    matchConditions: &conditions
      - name: not-the-cluster-ca
        expression: request.resource.resource != 'configmaps' || request.name != 'kube-root-ca.crt'
      - name: content-changed  # so labels and finalizers never depend on the controller
        expression: >-
          oldObject == null || object.?spec != oldObject.?spec || object.?data != oldObject.?data ||
          object.?binaryData != oldObject.?binaryData

  # In a namespace that opted in, a request is refused if the controller cannot verify it.
  - name: enforce.driftprint.dev
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service: {name: driftprint-controller, namespace: driftprint, path: /enforce}
    namespaceSelector:
      matchExpressions:
        - {key: driftprint.dev/admission, operator: In, values: [enforce]}
        - *exempt
    admissionReviewVersions: [v1]
    sideEffects: None
    rules: *rules
    matchConditions: *conditions
