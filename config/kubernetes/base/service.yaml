apiVersion: v1
kind: Service
metadata:
  name: driftprint
spec:
  selector: {app.kubernetes.io/name: driftprint}
  ports:
    - {name: otlp-grpc, port: 4317, targetPort: otlp-grpc, appProtocol: grpc}
    - {name: otlp-http, port: 4318, targetPort: otlp-http, appProtocol: http}
    - {name: web, port: 9464, targetPort: web, appProtocol: http}
