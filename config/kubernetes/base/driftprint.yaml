# The image sets the listeners and the data directory, and the Secret the tokens. config/driftprint.yaml has every key.
log:
  format: json

# On a side branch, events go back to the Collector. Inline, write `forward` instead of `events`.
# events:
#   url: grpc://collector.observability.svc:4319

# pages:
#   url: https://driftprint.example.com
#   trace_url: https://jaeger.example.com/trace/{trace_id}
