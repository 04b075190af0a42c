# Telemetry goes through Kafka to `driftprint worker`, and its events come back the same way.
#
#   agents ─► Collector ─► otlp_spans, otlp_logs ─► workers ─► driftprint_events ─► Collector ─► backend
#
#   driftprint worker --brokers localhost:9092 --history /mnt/shared/history
#   BACKEND_ENDPOINT=https://backend.example.com:4317 otelcol-contrib --config kafka.yaml
#
# Add your backend's own pipelines beside these, as in side-branch.yaml.

receivers:
  otlp:
    protocols:
      grpc: {endpoint: "${env:OTLP_GRPC_ENDPOINT:-localhost:4317}", max_recv_msg_size_mib: 64}
      http: {endpoint: "${env:OTLP_HTTP_ENDPOINT:-localhost:4318}"}
  kafka/from_driftprint:
    brokers: ["${env:KAFKA_BROKER:-localhost:9092}"]
    group_id: otel-collector-driftprint-events
    initial_offset: earliest
    logs: {topics: [driftprint_events], encoding: otlp_proto}
    # Commit an offset only once the backend has the events. Those that it rejects permanently are skipped.
    message_marking: {after: true, on_error: false, on_permanent_error: true}
    error_backoff: {enabled: true, initial_interval: 1s, max_interval: 30s, multiplier: 1.5, max_elapsed_time: 0}

exporters:
  kafka:
    brokers: ["${env:KAFKA_BROKER:-localhost:9092}"]
    traces: {topic: otlp_spans, encoding: otlp_proto}
    logs: {topic: otlp_logs, encoding: otlp_proto}
    # A trace's spans and log records must all reach the same partition.
    partition_traces_by_id: true
    partition_logs_by_trace_id: true
    producer:
      allow_auto_topic_creation: false  # the first worker creates them, with the same number of partitions
      compression: zstd
      required_acks: -1  # the default loses records along with a broker
      max_message_bytes: 16000000  # one trace's share of a batch, before compression; it may hold many prompts
    timeout: 30s
    retry_on_failure: {initial_interval: 1s, max_interval: 10s, max_elapsed_time: 0}
    sending_queue:
      num_consumers: 1  # several would shuffle the batches when they retry
      sizer: bytes
      queue_size: 268435456
      batch: {sizer: bytes, min_size: 1000000, max_size: 15900000}  # a span over max_size is dropped
  otlp_grpc/backend:
    endpoint: ${env:BACKEND_ENDPOINT:-localhost:24317}
    tls: {insecure: true}  # an https:// endpoint gets TLS all the same
    # Kafka is the queue. An in-memory one would acknowledge events that it can still lose.
    sending_queue: {enabled: false}
    retry_on_failure: {enabled: false}

service:
  pipelines:
    traces/driftprint: {receivers: [otlp], exporters: [kafka]}
    logs/driftprint: {receivers: [otlp], exporters: [kafka]}
    logs/events: {receivers: [kafka/from_driftprint], exporters: [otlp_grpc/backend]}
