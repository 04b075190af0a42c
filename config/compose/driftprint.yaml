# The image sets the listeners and the data directory. config/driftprint.yaml has every key.
access:
  trusted_network: true  # only the stack's own containers and this machine's loopback reach it
events:
  url: grpc://collector:4319
pages:
  url: http://localhost:9464
agents:
  migration-assistant:  # one of the demo's
    evaluators:
      checks:
        - {type: forbidden_tools, name: never_drops, tools: ["drop_*"]}
