"""Dashboards and alerts. `source` holds the code, and the other folders what Grafana loads."""
