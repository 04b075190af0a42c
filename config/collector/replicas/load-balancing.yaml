# Several `driftprint serve` replicas, each of which gets all the traces and logs of some services.
#
#   agents ─► Collector ─┬─► replica 0
#                        └─► replica 1
#
# Add your backend's own pipelines and the replicas' events beside these, as in ../side-branch.yaml.

receivers:
  otlp:
    protocols:
      # 60 MiB, since a span with its prompts can exceed the default. Driftprint's limit is 64 MiB.
      grpc: {endpoint: "${env:OTLP_GRPC_ENDPOINT:-localhost:4317}", max_recv_msg_size_mib: 60}
      http: {endpoint: "${env:OTLP_HTTP_ENDPOINT:-localhost:4318}", max_request_body_size: 62914560}

exporters:
  load_balancing:
    # Not `routing_key: service`, which hashes the name in one way for traces and in another for logs, and parts them.
    routing_key: attributes
    routing_attributes: [service.name]
    resolver:
      # These names decide which replica gets a service. With a resolver that drops a replica while it restarts, its
      # services would go to one that has no baselines for them.
      static:
        hostnames:
          - ${env:REPLICA_0:-driftprint-0.driftprint:4317}
          - ${env:REPLICA_1:-driftprint-1.driftprint:4317}
    protocol:
      otlp:
        headers:
          authorization: Bearer ${env:DRIFTPRINT_SEND_TOKEN:-none}
        tls: {insecure: true}
        compression: gzip
        timeout: 30s
        retry_on_failure: {initial_interval: 1s, max_interval: 10s, max_elapsed_time: 0}
        sending_queue: {num_consumers: 1, sizer: bytes, queue_size: 268435456}  # one for each replica

service:
  pipelines:
    traces/driftprint: {receivers: [otlp], exporters: [load_balancing]}
    logs/driftprint: {receivers: [otlp], exporters: [load_balancing]}
