apiVersion: 1
providers:
  - name: driftprint
    orgId: 1
    folder: Driftprint
    type: file
    options:
      path: /etc/grafana/dashboards/driftprint  # mount grafana/dashboards here
