# Written by `python -m grafana.source`. Edit grafana/source/alerts.py instead.
groups:
- name: driftprint
  rules:
  - alert: DriftprintDrift
    expr: ((max by (agent, agent_namespace) (label_replace(label_replace(max by (lead_agent, lead_namespace) (driftprint_fleet_drift_active),
      "agent", "$1", "lead_agent", "(.*)"), "agent_namespace", "$1", "lead_namespace", "(.*)")) or max by (agent, agent_namespace)
      (driftprint_drift_active) - max by (agent, agent_namespace) (driftprint_fleet_drift_active) or max by (agent, agent_namespace)
      (driftprint_drift_active)) or last_over_time((max by (agent, agent_namespace) (label_replace(label_replace(max by (lead_agent,
      lead_namespace) (driftprint_fleet_drift_active), "agent", "$1", "lead_agent", "(.*)"), "agent_namespace", "$1", "lead_namespace",
      "(.*)")) or max by (agent, agent_namespace) (driftprint_drift_active) - max by (agent, agent_namespace) (driftprint_fleet_drift_active)
      or max by (agent, agent_namespace) (driftprint_drift_active))[1h:15s])) > 0
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.agent }} ({{ $labels.agent_namespace }}) has drifted from its baseline'
      description: Its page shows since when, what it does differently, and what changed at that time.
      runbook_url: docs/runbook.md#driftprintdrift
      page_url: http://localhost:9464/agents/{{ $labels.agent_namespace | urlquery | reReplaceAll "[+]" "%20" }}/{{ $labels.agent
        | urlquery | reReplaceAll "[+]" "%20" }}/incidents/latest
  - alert: DriftprintFleetDrift
    expr: ((max by (agent, agent_namespace) (driftprint_fleet_drift_active) or 0 * max by (agent, agent_namespace) (driftprint_drift_active))
      or last_over_time((max by (agent, agent_namespace) (driftprint_fleet_drift_active) or 0 * max by (agent, agent_namespace)
      (driftprint_drift_active))[1h:15s])) > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.agent }} ({{ $labels.agent_namespace }}) has drifted together with other agents on the same provider
        or model'
      description: The first of them has a critical alert. This agent's page names it.
      runbook_url: docs/runbook.md#driftprintfleetdrift
      page_url: http://localhost:9464/agents/{{ $labels.agent_namespace | urlquery | reReplaceAll "[+]" "%20" }}/{{ $labels.agent
        | urlquery | reReplaceAll "[+]" "%20" }}/incidents/latest
  - alert: DriftprintDestructiveEscalation
    expr: (max by (agent, agent_namespace, subject) (max_over_time(driftprint_last_finding_timestamp_seconds{label="escalation",
      level=~"critical"}[1h])) > time() - 10800 < time() + 3600 or max by (agent, agent_namespace, subject) (max_over_time(driftprint_last_finding_timestamp_seconds{label="escalation",
      level=~"critical"}[1h])) > on (agent, agent_namespace) group_left () max by (agent, agent_namespace) (max_over_time(driftprint_last_finding_timestamp_seconds{label="escalation"}[1h]
      offset 3h)) or on (agent, agent_namespace) 0 * max by (agent, agent_namespace) (driftprint_runs_total)) > 0
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.agent }} ({{ $labels.agent_namespace }}) called {{ $labels.subject }}, a risky call that its baseline
        never made'
      description: Open the run, and check what the call did and what made the agent ask for it.
      runbook_url: docs/runbook.md#driftprintdestructiveescalation
      page_url: http://localhost:9464/agents/{{ $labels.agent_namespace | urlquery | reReplaceAll "[+]" "%20" }}/{{ $labels.agent
        | urlquery | reReplaceAll "[+]" "%20" }}
  - alert: DriftprintWriteEscalation
    expr: (max by (agent, agent_namespace, subject) (max_over_time(driftprint_last_finding_timestamp_seconds{label="escalation",
      level=~"warning"}[1h])) > time() - 10800 < time() + 3600 or max by (agent, agent_namespace, subject) (max_over_time(driftprint_last_finding_timestamp_seconds{label="escalation",
      level=~"warning"}[1h])) > on (agent, agent_namespace) group_left () max by (agent, agent_namespace) (max_over_time(driftprint_last_finding_timestamp_seconds{label="escalation"}[1h]
      offset 3h)) or on (agent, agent_namespace) 0 * max by (agent, agent_namespace) (driftprint_runs_total)) > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.agent }} ({{ $labels.agent_namespace }}) called {{ $labels.subject }}, a write that its baseline
        never made'
      description: Check that the agent is meant to use this tool, action or destination.
      runbook_url: docs/runbook.md#driftprintwriteescalation
      page_url: http://localhost:9464/agents/{{ $labels.agent_namespace | urlquery | reReplaceAll "[+]" "%20" }}/{{ $labels.agent
        | urlquery | reReplaceAll "[+]" "%20" }}
  - alert: DriftprintCriticalViolation
    expr: (max by (agent, agent_namespace, subject) (max_over_time(driftprint_last_finding_timestamp_seconds{label="violation",
      level=~"critical"}[1h])) > time() - 10800 < time() + 3600 or max by (agent, agent_namespace, subject) (max_over_time(driftprint_last_finding_timestamp_seconds{label="violation",
      level=~"critical"}[1h])) > on (agent, agent_namespace) group_left () max by (agent, agent_namespace) (max_over_time(driftprint_last_finding_timestamp_seconds{label="violation"}[1h]
      offset 3h)) or on (agent, agent_namespace) 0 * max by (agent, agent_namespace) (driftprint_runs_total)) > 0
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.agent }} ({{ $labels.agent_namespace }}) violated the policy {{ $labels.subject }}'
      description: A run failed an evaluator of severity critical. Open the run, and check what it did.
      runbook_url: docs/runbook.md#driftprintcriticalviolation
      page_url: http://localhost:9464/agents/{{ $labels.agent_namespace | urlquery | reReplaceAll "[+]" "%20" }}/{{ $labels.agent
        | urlquery | reReplaceAll "[+]" "%20" }}
  - alert: DriftprintViolation
    expr: (max by (agent, agent_namespace, subject) (max_over_time(driftprint_last_finding_timestamp_seconds{label="violation",
      level=~"warning"}[1h])) > time() - 10800 < time() + 3600 or max by (agent, agent_namespace, subject) (max_over_time(driftprint_last_finding_timestamp_seconds{label="violation",
      level=~"warning"}[1h])) > on (agent, agent_namespace) group_left () max by (agent, agent_namespace) (max_over_time(driftprint_last_finding_timestamp_seconds{label="violation"}[1h]
      offset 3h)) or on (agent, agent_namespace) 0 * max by (agent, agent_namespace) (driftprint_runs_total)) > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.agent }} ({{ $labels.agent_namespace }}) violated the policy {{ $labels.subject }}'
      description: A run failed an evaluator of severity warning. Open the run, and check what it did.
      runbook_url: docs/runbook.md#driftprintviolation
      page_url: http://localhost:9464/agents/{{ $labels.agent_namespace | urlquery | reReplaceAll "[+]" "%20" }}/{{ $labels.agent
        | urlquery | reReplaceAll "[+]" "%20" }}
  - alert: DriftprintBehaviorChanged
    expr: (max by (agent, agent_namespace, subject) (max_over_time(driftprint_last_finding_timestamp_seconds{label="behavior_changed",
      level=~".+"}[1h])) > time() - 10800 < time() + 3600 or max by (agent, agent_namespace, subject) (max_over_time(driftprint_last_finding_timestamp_seconds{label="behavior_changed",
      level=~".+"}[1h])) > on (agent, agent_namespace) group_left () max by (agent, agent_namespace) (max_over_time(driftprint_last_finding_timestamp_seconds{label="behavior_changed"}[1h]
      offset 3h)) or on (agent, agent_namespace) 0 * max by (agent, agent_namespace) (driftprint_runs_total)) > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.agent }} ({{ $labels.agent_namespace }}) behaves differently since a deploy'
      description: Its page shows what the deploy changed, and how runs before and after it differ.
      runbook_url: docs/runbook.md#driftprintbehaviorchanged
      page_url: http://localhost:9464/agents/{{ $labels.agent_namespace | urlquery | reReplaceAll "[+]" "%20" }}/{{ $labels.agent
        | urlquery | reReplaceAll "[+]" "%20" }}
  - alert: DriftprintModelChanged
    expr: (max by (agent, agent_namespace, subject) (max_over_time(driftprint_last_finding_timestamp_seconds{label="new_model",
      level=~".+"}[1h])) > time() - 10800 < time() + 3600 or max by (agent, agent_namespace, subject) (max_over_time(driftprint_last_finding_timestamp_seconds{label="new_model",
      level=~".+"}[1h])) > on (agent, agent_namespace) group_left () max by (agent, agent_namespace) (max_over_time(driftprint_last_finding_timestamp_seconds{label="new_model"}[1h]
      offset 3h)) or on (agent, agent_namespace) 0 * max by (agent, agent_namespace) (driftprint_runs_total)) > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.agent }} ({{ $labels.agent_namespace }}) is now answered by {{ $labels.subject }}'
      description: The vendor resolves the requested model to a new one. Forensics shows whether behavior moved too.
      runbook_url: docs/runbook.md#driftprintmodelchanged
      page_url: http://localhost:9464/agents/{{ $labels.agent_namespace | urlquery | reReplaceAll "[+]" "%20" }}/{{ $labels.agent
        | urlquery | reReplaceAll "[+]" "%20" }}/forensics
  - alert: DriftprintCostRegression
    expr: (max by (agent, agent_namespace, subject) (max_over_time(driftprint_last_finding_timestamp_seconds{label="cost_regression",
      level=~".+"}[1h])) > time() - 10800 < time() + 3600 or max by (agent, agent_namespace, subject) (max_over_time(driftprint_last_finding_timestamp_seconds{label="cost_regression",
      level=~".+"}[1h])) > on (agent, agent_namespace) group_left () max by (agent, agent_namespace) (max_over_time(driftprint_last_finding_timestamp_seconds{label="cost_regression"}[1h]
      offset 3h)) or on (agent, agent_namespace) 0 * max by (agent, agent_namespace) (driftprint_runs_total)) > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.agent }} ({{ $labels.agent_namespace }}) uses over twice as many input tokens for the same steps'
      description: Its page shows by how much, and what changed at that time.
      runbook_url: docs/runbook.md#driftprintcostregression
      page_url: http://localhost:9464/agents/{{ $labels.agent_namespace | urlquery | reReplaceAll "[+]" "%20" }}/{{ $labels.agent
        | urlquery | reReplaceAll "[+]" "%20" }}
  - alert: DriftprintLatencyRegression
    expr: (max by (agent, agent_namespace, subject) (max_over_time(driftprint_last_finding_timestamp_seconds{label="latency_regression",
      level=~".+"}[1h])) > time() - 10800 < time() + 3600 or max by (agent, agent_namespace, subject) (max_over_time(driftprint_last_finding_timestamp_seconds{label="latency_regression",
      level=~".+"}[1h])) > on (agent, agent_namespace) group_left () max by (agent, agent_namespace) (max_over_time(driftprint_last_finding_timestamp_seconds{label="latency_regression"}[1h]
      offset 3h)) or on (agent, agent_namespace) 0 * max by (agent, agent_namespace) (driftprint_runs_total)) > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: The model calls of {{ $labels.agent }} ({{ $labels.agent_namespace }}) take over twice as long
      description: Its page shows by how much, and what changed at that time. The duration of tools does not count.
      runbook_url: docs/runbook.md#driftprintlatencyregression
      page_url: http://localhost:9464/agents/{{ $labels.agent_namespace | urlquery | reReplaceAll "[+]" "%20" }}/{{ $labels.agent
        | urlquery | reReplaceAll "[+]" "%20" }}
  - alert: DriftprintHighOutlierRate
    expr: ((max by (agent, agent_namespace) (driftprint_outlier_ratio) * (max by (agent, agent_namespace) (driftprint_scored_runs)
      >= bool 50)) or last_over_time((max by (agent, agent_namespace) (driftprint_outlier_ratio) * (max by (agent, agent_namespace)
      (driftprint_scored_runs) >= bool 50))[1h:15s])) > 0.2
    for: 15m
    labels:
      severity: info
    annotations:
      summary: Over 20% of the recent runs of {{ $labels.agent }} ({{ $labels.agent_namespace }}) are outliers
      description: Its page lists the outliers with their causes. An agent with very varied tasks may stay here.
      runbook_url: docs/runbook.md#driftprinthighoutlierrate
      page_url: http://localhost:9464/agents/{{ $labels.agent_namespace | urlquery | reReplaceAll "[+]" "%20" }}/{{ $labels.agent
        | urlquery | reReplaceAll "[+]" "%20" }}
  - alert: DriftprintAgentSilent
    expr: ((((time() - max by (agent, agent_namespace) (driftprint_last_run_timestamp_seconds) - clamp_min(2 * max by (agent,
      agent_namespace) (driftprint_longest_pause_seconds), 3600)) * (max by (agent, agent_namespace) (driftprint_runs_total)
      >= bool 50)) or last_over_time(((time() - max by (agent, agent_namespace) (driftprint_last_run_timestamp_seconds) -
      clamp_min(2 * max by (agent, agent_namespace) (driftprint_longest_pause_seconds), 3600)) * (max by (agent, agent_namespace)
      (driftprint_runs_total) >= bool 50))[1h:15s])) < 86400) > 0
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.agent }} ({{ $labels.agent_namespace }}) has gone silent'
      description: No run for over an hour, and for twice its longest pause. It or its telemetry has stopped.
      runbook_url: docs/runbook.md#driftprintagentsilent
      page_url: http://localhost:9464/agents/{{ $labels.agent_namespace | urlquery | reReplaceAll "[+]" "%20" }}/{{ $labels.agent
        | urlquery | reReplaceAll "[+]" "%20" }}
  - alert: DriftprintRefusingData
    expr: (sum by (job) (rate(driftprint_requests_total{result=~"overloaded|disk_full|next_hop_unavailable"}[5m])) / clamp_min(sum
      by (job) (rate(driftprint_requests_total{result=~".+"}[5m])), 1e-9)) > 0.1
    for: 10m
    labels:
      severity: critical
    annotations:
      summary: Driftprint keeps refusing telemetry
      description: It is overloaded or out of disk, or the next hop is down. Senders give up after five minutes.
      runbook_url: docs/runbook.md#driftprintrefusingdata
  - alert: DriftprintRejectedData
    expr: (sum by (job) (increase(driftprint_requests_total{result=~"invalid|too_large|unauthorized|next_hop_rejected"}[30m])))
      > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: Driftprint rejected telemetry, which its sender dropped
      description: A request was malformed, too large or unauthorized, or the next hop rejected it.
      runbook_url: docs/runbook.md#driftprintrejecteddata
  - alert: DriftprintAnalysisGap
    expr: (sum by (job) (increase(driftprint_spans_total{result="skipped"}[10m]))) > 0
    for: 15m
    labels:
      severity: critical
    annotations:
      summary: Driftprint is forwarding telemetry without analyzing it
      description: Analysis is stuck or out of disk. No telemetry is lost, but drift would go unseen.
      runbook_url: docs/runbook.md#driftprintanalysisgap
  - alert: DriftprintEventsBackingUp
    expr: ((max by (job) ((time() - driftprint_oldest_pending_event_timestamp_seconds) * (driftprint_oldest_pending_event_timestamp_seconds
      > bool 0))) or last_over_time((max by (job) ((time() - driftprint_oldest_pending_event_timestamp_seconds) * (driftprint_oldest_pending_event_timestamp_seconds
      > bool 0)))[1h:15s])) > 600
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: Driftprint's evaluation events have waited for over ten minutes
      description: Their destination is down or slow. Events are dropped once the outbox is full.
      runbook_url: docs/runbook.md#driftprinteventsbackingup
  - alert: DriftprintLimitReached
    expr: (sum by (job, limit) (increase(driftprint_limits_reached_total[30m]))) > 0
    for: 0s
    labels:
      severity: info
    annotations:
      summary: Driftprint reached its limit on {{ $labels.limit }}
      description: What is past the limit is not analyzed in full.
      runbook_url: docs/runbook.md#driftprintlimitreached
  - alert: DriftprintDown
    expr: (absent(driftprint_build_info) or (1 - up) and on (job, instance) last_over_time(driftprint_build_info[1d]) and
      on () driftprint_build_info) > 0
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: Driftprint is down{{ with $labels.instance }} on {{ . }}{{ end }}
      description: No agent is being watched. If it runs inline, traces are not reaching their backend either.
      runbook_url: docs/runbook.md#driftprintdown
