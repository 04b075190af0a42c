apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: driftprint
spec:
  # A second replica would see only part of each agent's runs. docs/scaling.md shows how to grow past one.
  replicas: 1
  serviceName: driftprint
  selector:
    matchLabels: {app.kubernetes.io/name: driftprint}
  template:
    metadata:
      labels: {app.kubernetes.io/name: driftprint}
    spec:
      serviceAccountName: driftprint
      enableServiceLinks: false  # they would be named DRIFTPRINT_*, like settings
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: driftprint
          image: driftprint  # build the Dockerfile, push it, and name it under `images` in your overlay
          args: [serve, --config, /etc/driftprint/driftprint.yaml]
          env:
            - name: DRIFTPRINT_ACCESS_SEND_TOKEN
              valueFrom: {secretKeyRef: {name: driftprint, key: send-token}}
            - name: DRIFTPRINT_ACCESS_READ_TOKEN
              valueFrom: {secretKeyRef: {name: driftprint, key: read-token}}
            - name: DRIFTPRINT_ACCESS_CHANGE_TOKEN
              valueFrom: {secretKeyRef: {name: driftprint, key: change-token}}
          ports:
            - {name: otlp-grpc, containerPort: 4317}
            - {name: otlp-http, containerPort: 4318}
            - {name: web, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: web}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: web}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: web}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: settings, mountPath: /etc/driftprint, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: settings, configMap: {name: driftprint}}
        - {name: tmp, emptyDir: {sizeLimit: 1Gi}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
