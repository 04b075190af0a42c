# Routing for Driftprint's alerts: only critical ones page. Replace the receivers' URLs with your own.
templates: [driftprint.tmpl]

route:
  receiver: tickets
  # An agent's drift and all its escalations are one notification.
  group_by: [agent, agent_namespace]
  # Longer than a scrape and an evaluation, so that the incidents of Kafka workers have merged into one.
  group_wait: 45s
  routes:
    - {matchers: ['severity="critical"'], receiver: pager}
    - {matchers: ['severity="info"'], receiver: nobody}
    # These have one cause for many agents.
    - matchers: ['alertname=~"DriftprintModelChanged|DriftprintLatencyRegression|DriftprintAgentSilent"']
      group_by: [alertname, subject]

# One incident is one notification, however many signals agree.
inhibit_rules:
  - source_matchers: ['alertname=~"DriftprintDrift|DriftprintFleetDrift"']
    target_matchers: ['alertname=~"Driftprint(BehaviorChanged|ModelChanged|CostRegression|HighOutlierRate)"']
    equal: [agent, agent_namespace]
  - source_matchers: ['alertname=~"DriftprintDown|DriftprintRefusingData|DriftprintAnalysisGap"']
    target_matchers: ['alertname="DriftprintAgentSilent"']

receivers:
  - name: pager
    # The JSON body has each alert's annotations: summary, description, page_url, trace_url and runbook_url.
    webhook_configs:
      - url: https://pager.example/alertmanager
    # With PagerDuty instead:
    # pagerduty_configs:
    #   - routing_key: YOUR_KEY
    #     description: '{{ template "driftprint.title" . }}'
    #     details: {firing: '{{ template "driftprint.text" . }}'}
    slack_configs: &slack
      - api_url: https://slack.example/services/YOUR_INCOMING_WEBHOOK
        send_resolved: true
        title: '{{ template "driftprint.slack.title" . }}'
        title_link: '{{ template "driftprint.slack.title_link" . }}'
        fallback: '{{ template "driftprint.slack.title" . }}'
        text: '{{ template "driftprint.slack.text" . }}'
        mrkdwn_in: [pretext]  # so that * and _ in the names of tools stay text
  - name: tickets
    slack_configs: *slack
  - name: nobody
