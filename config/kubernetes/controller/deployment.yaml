apiVersion: apps/v1
kind: Deployment
metadata:
  name: driftprint-controller
spec:
  replicas: 1  # a second one would repeat each evaluation
  selector:
    matchLabels: {app.kubernetes.io/name: driftprint-controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: driftprint-controller}
    spec:
      serviceAccountName: driftprint-controller
      enableServiceLinks: false  # they would be named DRIFTPRINT_*, like settings
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: driftprint  # built with `--build-arg EXTRAS=kubernetes`
          args: [controller, --config, /etc/driftprint/driftprint.yaml, --web, "0.0.0.0:9443"]
          env:
            - name: DRIFTPRINT_FINGERPRINT_KEY
              valueFrom: {secretKeyRef: {name: driftprint-controller, key: fingerprint-key}}
            - name: DRIFTPRINT_ACCESS_READ_TOKEN
              valueFrom: {secretKeyRef: {name: driftprint, key: read-token}}
            - name: DRIFTPRINT_ACCESS_SEND_TOKEN
              valueFrom: {secretKeyRef: {name: driftprint, key: send-token}}
          ports:
            - {name: webhook, containerPort: 9443}
            - {name: otlp-grpc, containerPort: 4317}  # only with `controller.receive_traces`
          startupProbe:
            httpGet: {path: /healthz, port: webhook, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: webhook, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: webhook, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/driftprint, readOnly: true}
            - {name: tls, mountPath: /etc/tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: settings, configMap: {name: driftprint-controller}}
        - {name: tls, secret: {secretName: driftprint-controller-tls}}
        - {name: tmp, emptyDir: {sizeLimit: 64Mi}}
