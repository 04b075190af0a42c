# The pod sets the listeners, the tokens and the fingerprint key. docs/controller.md has every key.
tls:
  certificate: /etc/tls/tls.crt
  key: /etc/tls/tls.key
log:
  format: json

controller:
  service_url: http://driftprint.driftprint.svc:9464
  # attestation_keys: [key.pub]
  # receive_traces: true
