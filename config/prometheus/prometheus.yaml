# The Compose stack's Prometheus. For your own, copy the job and the rule file.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yaml]

scrape_configs:
  - job_name: driftprint
    static_configs:
      - targets: ["driftprint:9464"]
    # With access.read_token set:
    # authorization: {credentials_file: /etc/prometheus/driftprint-read-token}
