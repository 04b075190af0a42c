# Driftprint's settings. Every value here is the default, and no key is needed: keep only what you change.
# Check a file with `driftprint check-config FILE`. docs/configuration.md describes every key.

# Listeners. Beyond loopback they need something from `access` or `tls`.
grpc: 127.0.0.1:4317
http: 127.0.0.1:4318
web: 127.0.0.1:9464

# The default is ~/.local/share/driftprint. Relative paths start at this file's folder.
data_dir:

# The next hop, which gets every request unchanged. `forward: URL` is enough.
forward:
  url: # grpc://collector:4317
  headers: {} # OTEL_EXPORTER_OTLP_HEADERS keeps secrets out of this file
  patience_seconds: 10 # then a stuck analysis is passed by

# A URL or a file. The default is the next hop.
events:
  url:
  max_file_bytes: 100 MiB # a file is rotated at this size
  max_rotated_files: 4

# Tokens are best set by variable, such as DRIFTPRINT_ACCESS_SEND_TOKEN.
access:
  send_token: []
  read_token:
  change_token:
  trusted_network: false

tls:
  certificate:
  key:
  send_ca: # senders must show a certificate from this authority
  read_ca: # the same for the web port

pages:
  url: # https://driftprint.example.com, for links in events
  trace_url: # http://jaeger:16686/trace/{trace_id}

telemetry:
  agent_attributes: [] # attributes that name an agent, if its library does not
  segment_attributes: [tenant.id] # each large segment also gets a baseline of its own
  timeout_seconds: 900 # above your longest tool call

drift:
  false_incidents_per_month: 0.2

# Tools whose risk you know better than their names tell. Glob patterns work.
risk:
  read: []
  write: []
  destructive: []

# Programs that the built-in catalog lacks, and tool arguments that contain commands. See docs/actions.md.
actions:
  read: []
  write: []
  destructive: []
  arguments: {}
  workspace_paths: []

history:
  retention_days: 30
  max_bytes: 4 GiB

limits:
  request_bytes: 64 MiB
  agents: 5000

# For `driftprint worker` alone.
kafka:
  brokers: [127.0.0.1:9092]
  history: # a shared directory, or s3://bucket/prefix

# For `driftprint controller` alone.
controller:
  service_url: # the web address of `serve`
  attestation_keys: []

log:
  level: info
  format: auto

# Overrides of drift, evaluators, fingerprint, modes and risk, by pattern on `name` or `namespace/name`.
agents:
#  "production/billing-*":
#    risk:
#      destructive: [refund_*]
#    evaluators:
#      checks:
#        - type: forbidden_tools
#          tools: [drop_table]
