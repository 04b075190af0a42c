apiVersion: v1
kind: Service
metadata:
  name: driftprint-controller
spec:
  selector: {app.kubernetes.io/name: driftprint-controller}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: otlp-grpc, port: 4317, targetPort: otlp-grpc}
