# Driftprint inline: traces and logs pass through it on their way to the backend.
#
#   agents ─► Collector ─► Driftprint ─► Collector (port 4319) ─► sampling ─► backend
#
#   driftprint serve --grpc localhost:14317 --http localhost:14318 --forward grpc://localhost:4319
#   BACKEND_ENDPOINT=https://backend.example.com:4317 otelcol-contrib --config inline.yaml

receivers:
  otlp:
    protocols:
      # 60 MiB, since a span with its prompts can exceed the default. Driftprint's limit is 64 MiB.
      grpc: {endpoint: "${env:OTLP_GRPC_ENDPOINT:-localhost:4317}", max_recv_msg_size_mib: 60}
      http: {endpoint: "${env:OTLP_HTTP_ENDPOINT:-localhost:4318}", max_request_body_size: 62914560}
  # What Driftprint forwards, and its events. On the port above they would go round in a loop.
  otlp/from_driftprint:
    protocols:
      grpc:
        endpoint: ${env:FROM_DRIFTPRINT_ENDPOINT:-localhost:4319}
        max_recv_msg_size_mib: 64

processors:
  memory_limiter: {check_interval: 1s, limit_percentage: 80, spike_limit_percentage: 20}
  # An example, not yet in any pipeline.
  tail_sampling:
    decision_cache: {sampled_cache_size: 100000, non_sampled_cache_size: 100000}
    policies:
      - {name: errors, type: status_code, status_code: {status_codes: [ERROR]}}
      - {name: a-tenth, type: probabilistic, probabilistic: {sampling_percentage: 10}}

exporters:
  otlp_grpc/driftprint:
    endpoint: ${env:DRIFTPRINT_ENDPOINT:-localhost:14317}
    headers:
      authorization: Bearer ${env:DRIFTPRINT_SEND_TOKEN:-none}
    tls: {insecure: true}  # an https:// endpoint gets TLS all the same
    compression: gzip  # Driftprint cannot take zstd or snappy over gRPC
    timeout: 30s
    retry_on_failure: {initial_interval: 1s, max_interval: 10s, max_elapsed_time: 0}  # the queue is the only bound
    sending_queue:
      num_consumers: 1  # several would shuffle the batches when they retry, and drift is judged in order of arrival
      sizer: bytes
      queue_size: 268435456  # when it is full, agents are told to retry
      batch: {min_size: 262144}  # a max_size would drop any span that exceeds it
  otlp_grpc/backend:
    endpoint: ${env:BACKEND_ENDPOINT:-localhost:24317}
    tls: {insecure: true}
    sending_queue:
      # Split by count, to fit a backend's request limit. A max_size in bytes would drop any span that exceeds it.
      batch: {sizer: items, min_size: 1, max_size: 128}

service:
  pipelines:
    # Do not sample or filter here: sampling skews every rate, and a dropped parent cuts a tool call from its agent.
    traces/driftprint:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_grpc/driftprint]
    logs/driftprint:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_grpc/driftprint]
    # No memory_limiter on the way back, since this is the way by which the queue above empties.
    traces/backend:
      receivers: [otlp/from_driftprint]
      processors: []  # tail_sampling goes here
      exporters: [otlp_grpc/backend]
    logs/backend:
      receivers: [otlp/from_driftprint]
      exporters: [otlp_grpc/backend]
    metrics/backend:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_grpc/backend]
