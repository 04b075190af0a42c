"""The generator of the dashboards and of the Prometheus and Grafana alert rules."""
