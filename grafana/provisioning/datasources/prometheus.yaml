# For the Compose stack. In your own Grafana, copy the exemplar link to the data source that you have.
apiVersion: 1
datasources:
  - name: Prometheus
    uid: prometheus  # the alerts name it
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      timeInterval: 15s
      exemplarTraceIdDestinations:
        # To open the trace in Tempo or Jaeger, add: {name: trace_id, datasourceUid: <its uid>}
        - name: trace_id
          urlDisplayLabel: Open the run in Driftprint
          # `$$` keeps Grafana from reading these as environment variables.
          url: http://localhost:9464/agents/$${__data.fields.agent_namespace:percentencode}/$${__data.fields.agent:percentencode}/runs/$${__value.raw}
