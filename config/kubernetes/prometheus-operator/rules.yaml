# Written by `python -m grafana.source`. Edit its sources instead.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: driftprint
spec:
  groups:
  - name: driftprint
    rules:
    - alert: DriftprintDrift
      expr: (topk by (agent, agent_namespace, incident) (1, sum without (lead_agent, lead_namespace) (label_replace(label_replace(count
        by (lead_agent, lead_namespace, incident, headline, diagnosis, base_url, page_path, run_path, trace_url) (max by (agent,
        agent_namespace, lead_agent, lead_namespace, incident, headline, diagnosis, base_url, page_path, run_path, trace_url)
        (driftprint_open_incident_info{snoozed="false"}) or max by (agent, agent_namespace, lead_agent, lead_namespace, incident,
        headline, diagnosis, base_url, page_path, run_path, trace_url) (last_over_time(driftprint_open_incident_info{snoozed="false"}[1h]))
        and last_over_time(max by (agent, agent_namespace, lead_agent, lead_namespace, incident, headline, diagnosis, base_url,
        page_path, run_path, trace_url) (timestamp(driftprint_open_incident_info{snoozed="false"}))[1h:15s]) == on (agent,
        agent_namespace) group_left () last_over_time(max by (agent, agent_namespace) (timestamp(driftprint_open_findings))[1h:15s])
        unless on (agent, agent_namespace) driftprint_open_findings), "agent", "$1", "lead_agent", "(?s)(.*)"), "agent_namespace",
        "$1", "lead_namespace", "(?s)(.*)"))) or on () vector(0)) > 0
      for: 0s
      labels:
        severity: critical
        headline: '{{ "" }}'
        diagnosis: '{{ "" }}'
        base_url: '{{ "" }}'
        page_path: '{{ "" }}'
        run_path: '{{ "" }}'
        trace_url: '{{ "" }}'
      annotations:
        summary: '{{ $labels.agent }} ({{ $labels.agent_namespace }}) has drifted{{ if gt $value 1.0 }} in a fleet incident
          of {{ $value }} agents{{ end }}{{ with $labels.headline }}: {{ . }}{{ end }}'
        description: '{{ $labels.diagnosis }}{{ if gt $value 1.0 }} The agents share a provider or model.{{ end }}'
        runbook_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}/runbook#driftprintdrift'
        page_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}{{ $labels.page_path }}'
        trace_url: '{{ with $labels.trace_url }}{{ . }}{{ else }}{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{
          end }}{{ $labels.run_path }}{{ end }}'
    - alert: DriftprintFleetDrift
      expr: (topk by (agent, agent_namespace, incident) (1, max by (agent, agent_namespace, lead_agent, lead_namespace, incident,
        base_url) (driftprint_open_incident_info{role="member", snoozed="false"}) or max by (agent, agent_namespace, lead_agent,
        lead_namespace, incident, base_url) (last_over_time(driftprint_open_incident_info{role="member", snoozed="false"}[1h]))
        and last_over_time(max by (agent, agent_namespace, lead_agent, lead_namespace, incident, base_url) (timestamp(driftprint_open_incident_info{role="member",
        snoozed="false"}))[1h:15s]) == on (agent, agent_namespace) group_left () last_over_time(max by (agent, agent_namespace)
        (timestamp(driftprint_open_findings))[1h:15s]) unless on (agent, agent_namespace) driftprint_open_findings) or on
        () vector(0)) > 0
      for: 0s
      labels:
        severity: info
        base_url: '{{ "" }}'
      annotations:
        summary: '{{ $labels.agent }} ({{ $labels.agent_namespace }}) has drifted together with {{ $labels.lead_agent }}'
        description: They share a provider or model. DriftprintDrift fires once for the whole fleet incident.
        runbook_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}/runbook#driftprintfleetdrift'
        page_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}/agents/{{ $labels.agent_namespace
          | urlquery | reReplaceAll "[+]" "%20" }}/{{ $labels.agent | urlquery | reReplaceAll "[+]" "%20" }}'
    - alert: DriftprintDestructiveEscalation
      expr: (topk by (agent, agent_namespace, subject, destination) (1, (max by (agent, agent_namespace, subject, destination,
        diagnosis, base_url, page_path, run_path, trace_url) (driftprint_open_finding_timestamp_seconds{label="escalation",
        level=~"critical", snoozed="false"}) or max by (agent, agent_namespace, subject, destination, diagnosis, base_url,
        page_path, run_path, trace_url) (last_over_time(driftprint_open_finding_timestamp_seconds{label="escalation", level=~"critical",
        snoozed="false"}[1h])) and last_over_time(max by (agent, agent_namespace, subject, destination, diagnosis, base_url,
        page_path, run_path, trace_url) (timestamp(driftprint_open_finding_timestamp_seconds{label="escalation", level=~"critical",
        snoozed="false"}))[1h:15s]) == on (agent, agent_namespace) group_left () last_over_time(max by (agent, agent_namespace)
        (timestamp(driftprint_open_findings))[1h:15s]) unless on (agent, agent_namespace) driftprint_open_findings) and on
        (agent, agent_namespace, subject, destination) (max by (agent, agent_namespace, subject, destination) (max_over_time(driftprint_open_finding_timestamp_seconds{label="escalation",
        level=~"critical", snoozed="false"}[1h])) > time() - 10800 < time() + 3600 or max by (agent, agent_namespace, subject,
        destination) (max_over_time(driftprint_open_finding_timestamp_seconds{label="escalation", level=~"critical", snoozed="false"}[1h]))
        unless max by (agent, agent_namespace, subject, destination) (max_over_time(driftprint_open_finding_timestamp_seconds{label="escalation",
        level=~"critical", snoozed="false"}[1h])) <= max by (agent, agent_namespace, subject, destination) (max_over_time(driftprint_open_finding_timestamp_seconds{label="escalation",
        level=~"critical", snoozed="false"}[1h] offset 3h)) and on (agent, agent_namespace) max_over_time(driftprint_open_findings[1h]
        offset 3h))) or on () vector(0)) > 0
      for: 0s
      labels:
        severity: critical
        headline: '{{ "" }}'
        diagnosis: '{{ "" }}'
        base_url: '{{ "" }}'
        page_path: '{{ "" }}'
        run_path: '{{ "" }}'
        trace_url: '{{ "" }}'
      annotations:
        summary: '{{ $labels.agent }} ({{ $labels.agent_namespace }}) called {{ $labels.subject }}, a risky call that its
          baseline never made'
        description: '{{ with $labels.diagnosis }}{{ . }} {{ end }}Last seen {{ $value | humanizeTimestamp | reReplaceAll
          "[.][0-9]+| [+]0000" "" }}.'
        runbook_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}/runbook#driftprintdestructiveescalation'
        page_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}{{ $labels.page_path }}'
        trace_url: '{{ with $labels.trace_url }}{{ . }}{{ else }}{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{
          end }}{{ $labels.run_path }}{{ end }}'
    - alert: DriftprintWriteEscalation
      expr: (topk by (agent, agent_namespace, subject, destination) (1, (max by (agent, agent_namespace, subject, destination,
        diagnosis, base_url, page_path, run_path, trace_url) (driftprint_open_finding_timestamp_seconds{label="escalation",
        level=~"warning", snoozed="false"}) or max by (agent, agent_namespace, subject, destination, diagnosis, base_url,
        page_path, run_path, trace_url) (last_over_time(driftprint_open_finding_timestamp_seconds{label="escalation", level=~"warning",
        snoozed="false"}[1h])) and last_over_time(max by (agent, agent_namespace, subject, destination, diagnosis, base_url,
        page_path, run_path, trace_url) (timestamp(driftprint_open_finding_timestamp_seconds{label="escalation", level=~"warning",
        snoozed="false"}))[1h:15s]) == on (agent, agent_namespace) group_left () last_over_time(max by (agent, agent_namespace)
        (timestamp(driftprint_open_findings))[1h:15s]) unless on (agent, agent_namespace) driftprint_open_findings) and on
        (agent, agent_namespace, subject, destination) (max by (agent, agent_namespace, subject, destination) (max_over_time(driftprint_open_finding_timestamp_seconds{label="escalation",
        level=~"warning", snoozed="false"}[1h])) > time() - 10800 < time() + 3600 or max by (agent, agent_namespace, subject,
        destination) (max_over_time(driftprint_open_finding_timestamp_seconds{label="escalation", level=~"warning", snoozed="false"}[1h]))
        unless max by (agent, agent_namespace, subject, destination) (max_over_time(driftprint_open_finding_timestamp_seconds{label="escalation",
        level=~"warning", snoozed="false"}[1h])) <= max by (agent, agent_namespace, subject, destination) (max_over_time(driftprint_open_finding_timestamp_seconds{label="escalation",
        level=~"warning", snoozed="false"}[1h] offset 3h)) and on (agent, agent_namespace) max_over_time(driftprint_open_findings[1h]
        offset 3h))) or on () vector(0)) > 0
      for: 0s
      labels:
        severity: warning
        headline: '{{ "" }}'
        diagnosis: '{{ "" }}'
        base_url: '{{ "" }}'
        page_path: '{{ "" }}'
        run_path: '{{ "" }}'
        trace_url: '{{ "" }}'
      annotations:
        summary: '{{ $labels.agent }} ({{ $labels.agent_namespace }}) called {{ $labels.subject }}, a write that its baseline
          never made'
        description: '{{ with $labels.diagnosis }}{{ . }} {{ end }}Last seen {{ $value | humanizeTimestamp | reReplaceAll
          "[.][0-9]+| [+]0000" "" }}.'
        runbook_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}/runbook#driftprintwriteescalation'
        page_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}{{ $labels.page_path }}'
        trace_url: '{{ with $labels.trace_url }}{{ . }}{{ else }}{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{
          end }}{{ $labels.run_path }}{{ end }}'
    - alert: DriftprintCriticalViolation
      expr: (topk by (agent, agent_namespace, subject, destination) (1, (max by (agent, agent_namespace, subject, destination,
        diagnosis, base_url, page_path, run_path, trace_url) (driftprint_open_finding_timestamp_seconds{label="violation",
        level=~"critical", snoozed="false"}) or max by (agent, agent_namespace, subject, destination, diagnosis, base_url,
        page_path, run_path, trace_url) (last_over_time(driftprint_open_finding_timestamp_seconds{label="violation", level=~"critical",
        snoozed="false"}[1h])) and last_over_time(max by (agent, agent_namespace, subject, destination, diagnosis, base_url,
        page_path, run_path, trace_url) (timestamp(driftprint_open_finding_timestamp_seconds{label="violation", level=~"critical",
        snoozed="false"}))[1h:15s]) == on (agent, agent_namespace) group_left () last_over_time(max by (agent, agent_namespace)
        (timestamp(driftprint_open_findings))[1h:15s]) unless on (agent, agent_namespace) driftprint_open_findings) and on
        (agent, agent_namespace, subject, destination) (max by (agent, agent_namespace, subject, destination) (max_over_time(driftprint_open_finding_timestamp_seconds{label="violation",
        level=~"critical", snoozed="false"}[1h])) > time() - 10800 < time() + 3600 or max by (agent, agent_namespace, subject,
        destination) (max_over_time(driftprint_open_finding_timestamp_seconds{label="violation", level=~"critical", snoozed="false"}[1h]))
        unless max by (agent, agent_namespace, subject, destination) (max_over_time(driftprint_open_finding_timestamp_seconds{label="violation",
        level=~"critical", snoozed="false"}[1h])) <= max by (agent, agent_namespace, subject, destination) (max_over_time(driftprint_open_finding_timestamp_seconds{label="violation",
        level=~"critical", snoozed="false"}[1h] offset 3h)) and on (agent, agent_namespace) max_over_time(driftprint_open_findings[1h]
        offset 3h))) or on () vector(0)) > 0
      for: 0s
      labels:
        severity: critical
        headline: '{{ "" }}'
        diagnosis: '{{ "" }}'
        base_url: '{{ "" }}'
        page_path: '{{ "" }}'
        run_path: '{{ "" }}'
        trace_url: '{{ "" }}'
      annotations:
        summary: '{{ $labels.agent }} ({{ $labels.agent_namespace }}) violated the policy {{ $labels.subject }}'
        description: '{{ with $labels.diagnosis }}{{ . }} {{ end }}Last seen {{ $value | humanizeTimestamp | reReplaceAll
          "[.][0-9]+| [+]0000" "" }}.'
        runbook_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}/runbook#driftprintcriticalviolation'
        page_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}{{ $labels.page_path }}'
        trace_url: '{{ with $labels.trace_url }}{{ . }}{{ else }}{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{
          end }}{{ $labels.run_path }}{{ end }}'
    - alert: DriftprintViolation
      expr: (topk by (agent, agent_namespace, subject, destination) (1, (max by (agent, agent_namespace, subject, destination,
        diagnosis, base_url, page_path, run_path, trace_url) (driftprint_open_finding_timestamp_seconds{label="violation",
        level=~"warning", snoozed="false"}) or max by (agent, agent_namespace, subject, destination, diagnosis, base_url,
        page_path, run_path, trace_url) (last_over_time(driftprint_open_finding_timestamp_seconds{label="violation", level=~"warning",
        snoozed="false"}[1h])) and last_over_time(max by (agent, agent_namespace, subject, destination, diagnosis, base_url,
        page_path, run_path, trace_url) (timestamp(driftprint_open_finding_timestamp_seconds{label="violation", level=~"warning",
        snoozed="false"}))[1h:15s]) == on (agent, agent_namespace) group_left () last_over_time(max by (agent, agent_namespace)
        (timestamp(driftprint_open_findings))[1h:15s]) unless on (agent, agent_namespace) driftprint_open_findings) and on
        (agent, agent_namespace, subject, destination) (max by (agent, agent_namespace, subject, destination) (max_over_time(driftprint_open_finding_timestamp_seconds{label="violation",
        level=~"warning", snoozed="false"}[1h])) > time() - 10800 < time() + 3600 or max by (agent, agent_namespace, subject,
        destination) (max_over_time(driftprint_open_finding_timestamp_seconds{label="violation", level=~"warning", snoozed="false"}[1h]))
        unless max by (agent, agent_namespace, subject, destination) (max_over_time(driftprint_open_finding_timestamp_seconds{label="violation",
        level=~"warning", snoozed="false"}[1h])) <= max by (agent, agent_namespace, subject, destination) (max_over_time(driftprint_open_finding_timestamp_seconds{label="violation",
        level=~"warning", snoozed="false"}[1h] offset 3h)) and on (agent, agent_namespace) max_over_time(driftprint_open_findings[1h]
        offset 3h))) or on () vector(0)) > 0
      for: 0s
      labels:
        severity: warning
        headline: '{{ "" }}'
        diagnosis: '{{ "" }}'
        base_url: '{{ "" }}'
        page_path: '{{ "" }}'
        run_path: '{{ "" }}'
        trace_url: '{{ "" }}'
      annotations:
        summary: '{{ $labels.agent }} ({{ $labels.agent_namespace }}) violated the policy {{ $labels.subject }}'
        description: '{{ with $labels.diagnosis }}{{ . }} {{ end }}Last seen {{ $value | humanizeTimestamp | reReplaceAll
          "[.][0-9]+| [+]0000" "" }}.'
        runbook_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}/runbook#driftprintviolation'
        page_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}{{ $labels.page_path }}'
        trace_url: '{{ with $labels.trace_url }}{{ . }}{{ else }}{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{
          end }}{{ $labels.run_path }}{{ end }}'
    - alert: DriftprintBehaviorChanged
      expr: (topk by (agent, agent_namespace, subject, destination) (1, (max by (agent, agent_namespace, subject, destination,
        diagnosis, base_url, page_path, run_path, trace_url) (driftprint_open_finding_timestamp_seconds{label="behavior_changed",
        level=~".+", snoozed="false"}) or max by (agent, agent_namespace, subject, destination, diagnosis, base_url, page_path,
        run_path, trace_url) (last_over_time(driftprint_open_finding_timestamp_seconds{label="behavior_changed", level=~".+",
        snoozed="false"}[1h])) and last_over_time(max by (agent, agent_namespace, subject, destination, diagnosis, base_url,
        page_path, run_path, trace_url) (timestamp(driftprint_open_finding_timestamp_seconds{label="behavior_changed", level=~".+",
        snoozed="false"}))[1h:15s]) == on (agent, agent_namespace) group_left () last_over_time(max by (agent, agent_namespace)
        (timestamp(driftprint_open_findings))[1h:15s]) unless on (agent, agent_namespace) driftprint_open_findings) and on
        (agent, agent_namespace, subject, destination) (max by (agent, agent_namespace, subject, destination) (max_over_time(driftprint_open_finding_timestamp_seconds{label="behavior_changed",
        level=~".+", snoozed="false"}[1h])) > time() - 10800 < time() + 3600 or max by (agent, agent_namespace, subject, destination)
        (max_over_time(driftprint_open_finding_timestamp_seconds{label="behavior_changed", level=~".+", snoozed="false"}[1h]))
        unless max by (agent, agent_namespace, subject, destination) (max_over_time(driftprint_open_finding_timestamp_seconds{label="behavior_changed",
        level=~".+", snoozed="false"}[1h])) <= max by (agent, agent_namespace, subject, destination) (max_over_time(driftprint_open_finding_timestamp_seconds{label="behavior_changed",
        level=~".+", snoozed="false"}[1h] offset 3h)) and on (agent, agent_namespace) max_over_time(driftprint_open_findings[1h]
        offset 3h))) or on () vector(0)) > 0
      for: 0s
      labels:
        severity: warning
        headline: '{{ "" }}'
        diagnosis: '{{ "" }}'
        base_url: '{{ "" }}'
        page_path: '{{ "" }}'
        run_path: '{{ "" }}'
        trace_url: '{{ "" }}'
      annotations:
        summary: '{{ $labels.agent }} ({{ $labels.agent_namespace }}) behaves differently since a deploy'
        description: '{{ with $labels.diagnosis }}{{ . }} {{ end }}Last seen {{ $value | humanizeTimestamp | reReplaceAll
          "[.][0-9]+| [+]0000" "" }}.'
        runbook_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}/runbook#driftprintbehaviorchanged'
        page_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}{{ $labels.page_path }}'
        trace_url: '{{ with $labels.trace_url }}{{ . }}{{ else }}{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{
          end }}{{ $labels.run_path }}{{ end }}'
    - alert: DriftprintModelChanged
      expr: (topk by (agent, agent_namespace, subject, destination) (1, (max by (agent, agent_namespace, subject, destination,
        diagnosis, base_url, page_path, run_path, trace_url) (driftprint_open_finding_timestamp_seconds{label="new_model",
        level=~".+", snoozed="false"}) or max by (agent, agent_namespace, subject, destination, diagnosis, base_url, page_path,
        run_path, trace_url) (last_over_time(driftprint_open_finding_timestamp_seconds{label="new_model", level=~".+", snoozed="false"}[1h]))
        and last_over_time(max by (agent, agent_namespace, subject, destination, diagnosis, base_url, page_path, run_path,
        trace_url) (timestamp(driftprint_open_finding_timestamp_seconds{label="new_model", level=~".+", snoozed="false"}))[1h:15s])
        == on (agent, agent_namespace) group_left () last_over_time(max by (agent, agent_namespace) (timestamp(driftprint_open_findings))[1h:15s])
        unless on (agent, agent_namespace) driftprint_open_findings) and on (agent, agent_namespace, subject, destination)
        (max by (agent, agent_namespace, subject, destination) (max_over_time(driftprint_open_finding_timestamp_seconds{label="new_model",
        level=~".+", snoozed="false"}[1h])) > time() - 10800 < time() + 3600 or max by (agent, agent_namespace, subject, destination)
        (max_over_time(driftprint_open_finding_timestamp_seconds{label="new_model", level=~".+", snoozed="false"}[1h])) unless
        max by (agent, agent_namespace, subject, destination) (max_over_time(driftprint_open_finding_timestamp_seconds{label="new_model",
        level=~".+", snoozed="false"}[1h])) <= max by (agent, agent_namespace, subject, destination) (max_over_time(driftprint_open_finding_timestamp_seconds{label="new_model",
        level=~".+", snoozed="false"}[1h] offset 3h)) and on (agent, agent_namespace) max_over_time(driftprint_open_findings[1h]
        offset 3h))) or on () vector(0)) > 0
      for: 0s
      labels:
        severity: warning
        headline: '{{ "" }}'
        diagnosis: '{{ "" }}'
        base_url: '{{ "" }}'
        page_path: '{{ "" }}'
        run_path: '{{ "" }}'
        trace_url: '{{ "" }}'
      annotations:
        summary: '{{ $labels.agent }} ({{ $labels.agent_namespace }}) is now answered by {{ $labels.subject }}'
        description: '{{ with $labels.diagnosis }}{{ . }} {{ end }}Last seen {{ $value | humanizeTimestamp | reReplaceAll
          "[.][0-9]+| [+]0000" "" }}.'
        runbook_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}/runbook#driftprintmodelchanged'
        page_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}{{ $labels.page_path }}'
        trace_url: '{{ with $labels.trace_url }}{{ . }}{{ else }}{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{
          end }}{{ $labels.run_path }}{{ end }}'
    - alert: DriftprintCostRegression
      expr: (topk by (agent, agent_namespace, subject, destination) (1, (max by (agent, agent_namespace, subject, destination,
        diagnosis, base_url, page_path, run_path, trace_url) (driftprint_open_finding_timestamp_seconds{label="cost_regression",
        level=~".+", snoozed="false"}) or max by (agent, agent_namespace, subject, destination, diagnosis, base_url, page_path,
        run_path, trace_url) (last_over_time(driftprint_open_finding_timestamp_seconds{label="cost_regression", level=~".+",
        snoozed="false"}[1h])) and last_over_time(max by (agent, agent_namespace, subject, destination, diagnosis, base_url,
        page_path, run_path, trace_url) (timestamp(driftprint_open_finding_timestamp_seconds{label="cost_regression", level=~".+",
        snoozed="false"}))[1h:15s]) == on (agent, agent_namespace) group_left () last_over_time(max by (agent, agent_namespace)
        (timestamp(driftprint_open_findings))[1h:15s]) unless on (agent, agent_namespace) driftprint_open_findings) and on
        (agent, agent_namespace, subject, destination) (max by (agent, agent_namespace, subject, destination) (max_over_time(driftprint_open_finding_timestamp_seconds{label="cost_regression",
        level=~".+", snoozed="false"}[1h])) > time() - 10800 < time() + 3600 or max by (agent, agent_namespace, subject, destination)
        (max_over_time(driftprint_open_finding_timestamp_seconds{label="cost_regression", level=~".+", snoozed="false"}[1h]))
        unless max by (agent, agent_namespace, subject, destination) (max_over_time(driftprint_open_finding_timestamp_seconds{label="cost_regression",
        level=~".+", snoozed="false"}[1h])) <= max by (agent, agent_namespace, subject, destination) (max_over_time(driftprint_open_finding_timestamp_seconds{label="cost_regression",
        level=~".+", snoozed="false"}[1h] offset 3h)) and on (agent, agent_namespace) max_over_time(driftprint_open_findings[1h]
        offset 3h))) or on () vector(0)) > 0
      for: 0s
      labels:
        severity: warning
        headline: '{{ "" }}'
        diagnosis: '{{ "" }}'
        base_url: '{{ "" }}'
        page_path: '{{ "" }}'
        run_path: '{{ "" }}'
        trace_url: '{{ "" }}'
      annotations:
        summary: '{{ $labels.agent }} ({{ $labels.agent_namespace }}) uses over twice as many input tokens for the same steps'
        description: '{{ with $labels.diagnosis }}{{ . }} {{ end }}Last seen {{ $value | humanizeTimestamp | reReplaceAll
          "[.][0-9]+| [+]0000" "" }}.'
        runbook_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}/runbook#driftprintcostregression'
        page_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}{{ $labels.page_path }}'
        trace_url: '{{ with $labels.trace_url }}{{ . }}{{ else }}{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{
          end }}{{ $labels.run_path }}{{ end }}'
    - alert: DriftprintLatencyRegression
      expr: (topk by (agent, agent_namespace, subject, destination) (1, (max by (agent, agent_namespace, subject, destination,
        diagnosis, base_url, page_path, run_path, trace_url) (driftprint_open_finding_timestamp_seconds{label="latency_regression",
        level=~".+", snoozed="false"}) or max by (agent, agent_namespace, subject, destination, diagnosis, base_url, page_path,
        run_path, trace_url) (last_over_time(driftprint_open_finding_timestamp_seconds{label="latency_regression", level=~".+",
        snoozed="false"}[1h])) and last_over_time(max by (agent, agent_namespace, subject, destination, diagnosis, base_url,
        page_path, run_path, trace_url) (timestamp(driftprint_open_finding_timestamp_seconds{label="latency_regression", level=~".+",
        snoozed="false"}))[1h:15s]) == on (agent, agent_namespace) group_left () last_over_time(max by (agent, agent_namespace)
        (timestamp(driftprint_open_findings))[1h:15s]) unless on (agent, agent_namespace) driftprint_open_findings) and on
        (agent, agent_namespace, subject, destination) (max by (agent, agent_namespace, subject, destination) (max_over_time(driftprint_open_finding_timestamp_seconds{label="latency_regression",
        level=~".+", snoozed="false"}[1h])) > time() - 10800 < time() + 3600 or max by (agent, agent_namespace, subject, destination)
        (max_over_time(driftprint_open_finding_timestamp_seconds{label="latency_regression", level=~".+", snoozed="false"}[1h]))
        unless max by (agent, agent_namespace, subject, destination) (max_over_time(driftprint_open_finding_timestamp_seconds{label="latency_regression",
        level=~".+", snoozed="false"}[1h])) <= max by (agent, agent_namespace, subject, destination) (max_over_time(driftprint_open_finding_timestamp_seconds{label="latency_regression",
        level=~".+", snoozed="false"}[1h] offset 3h)) and on (agent, agent_namespace) max_over_time(driftprint_open_findings[1h]
        offset 3h))) or on () vector(0)) > 0
      for: 0s
      labels:
        severity: warning
        headline: '{{ "" }}'
        diagnosis: '{{ "" }}'
        base_url: '{{ "" }}'
        page_path: '{{ "" }}'
        run_path: '{{ "" }}'
        trace_url: '{{ "" }}'
      annotations:
        summary: The model calls of {{ $labels.agent }} ({{ $labels.agent_namespace }}) take over twice as long
        description: '{{ with $labels.diagnosis }}{{ . }} {{ end }}Last seen {{ $value | humanizeTimestamp | reReplaceAll
          "[.][0-9]+| [+]0000" "" }}.'
        runbook_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}/runbook#driftprintlatencyregression'
        page_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}{{ $labels.page_path }}'
        trace_url: '{{ with $labels.trace_url }}{{ . }}{{ else }}{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{
          end }}{{ $labels.run_path }}{{ end }}'
    - alert: DriftprintHighOutlierRate
      expr: (((max by (agent, agent_namespace) (driftprint_outlier_ratio) * (max by (agent, agent_namespace) (driftprint_scored_runs)
        >= bool 50)) or last_over_time((max by (agent, agent_namespace) (driftprint_outlier_ratio) * (max by (agent, agent_namespace)
        (driftprint_scored_runs) >= bool 50))[1h:15s])) * on (agent, agent_namespace) group_left (base_url) (topk by (agent,
        agent_namespace) (1, group by (agent, agent_namespace, base_url) (last_over_time(driftprint_agent_info[1d]))) or on
        () vector(1))) > 0.2
      for: 15m
      labels:
        severity: info
        base_url: '{{ "" }}'
      annotations:
        summary: Over 20% of the recent runs of {{ $labels.agent }} ({{ $labels.agent_namespace }}) are outliers
        description: Its page lists the outliers with their causes. An agent with very varied tasks may stay here.
        runbook_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}/runbook#driftprinthighoutlierrate'
        page_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}/agents/{{ $labels.agent_namespace
          | urlquery | reReplaceAll "[+]" "%20" }}/{{ $labels.agent | urlquery | reReplaceAll "[+]" "%20" }}'
    - alert: DriftprintAgentSilent
      expr: (((((time() - max by (agent, agent_namespace) (driftprint_last_run_timestamp_seconds) - clamp_min(2 * max by (agent,
        agent_namespace) (driftprint_longest_pause_seconds), 3600)) * (max by (agent, agent_namespace) (driftprint_runs_total)
        >= bool 50)) or last_over_time(((time() - max by (agent, agent_namespace) (driftprint_last_run_timestamp_seconds)
        - clamp_min(2 * max by (agent, agent_namespace) (driftprint_longest_pause_seconds), 3600)) * (max by (agent, agent_namespace)
        (driftprint_runs_total) >= bool 50))[1h:15s])) < 86400) * on (agent, agent_namespace) group_left (base_url) (topk
        by (agent, agent_namespace) (1, group by (agent, agent_namespace, base_url) (last_over_time(driftprint_agent_info[1d])))
        or on () vector(1))) > 0
      for: 15m
      labels:
        severity: warning
        base_url: '{{ "" }}'
      annotations:
        summary: '{{ $labels.agent }} ({{ $labels.agent_namespace }}) has gone silent'
        description: No run for over an hour, and for twice its longest pause. It or its telemetry has stopped.
        runbook_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}/runbook#driftprintagentsilent'
        page_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}/agents/{{ $labels.agent_namespace
          | urlquery | reReplaceAll "[+]" "%20" }}/{{ $labels.agent | urlquery | reReplaceAll "[+]" "%20" }}'
    - alert: DriftprintRefusingData
      expr: ((sum by (job) (rate(driftprint_requests_total{result=~"overloaded|disk_full|next_hop_unavailable"}[5m])) / clamp_min(sum
        by (job) (rate(driftprint_requests_total{result=~".+"}[5m])), 1e-9)) * on () group_left (base_url) (topk by () (1,
        group by (base_url) (last_over_time(driftprint_build_info[1d]))) or on () vector(1))) > 0.1
      for: 10m
      labels:
        severity: critical
        base_url: '{{ "" }}'
      annotations:
        summary: Driftprint keeps refusing telemetry
        description: It is overloaded or out of disk, or the next hop is down. Senders give up after five minutes.
        runbook_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}/runbook#driftprintrefusingdata'
    - alert: DriftprintRejectedData
      expr: ((sum by (job) (increase(driftprint_requests_total{result=~"invalid|too_large|unauthorized|next_hop_rejected"}[30m])))
        * on () group_left (base_url) (topk by () (1, group by (base_url) (last_over_time(driftprint_build_info[1d]))) or
        on () vector(1))) > 0
      for: 0s
      labels:
        severity: warning
        base_url: '{{ "" }}'
      annotations:
        summary: Driftprint rejected telemetry, which its sender dropped
        description: A request was malformed, too large or unauthorized, or the next hop rejected it.
        runbook_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}/runbook#driftprintrejecteddata'
    - alert: DriftprintAnalysisGap
      expr: ((sum by (job) (increase(driftprint_spans_total{result="skipped"}[10m]))) * on () group_left (base_url) (topk
        by () (1, group by (base_url) (last_over_time(driftprint_build_info[1d]))) or on () vector(1))) > 0
      for: 15m
      labels:
        severity: critical
        base_url: '{{ "" }}'
      annotations:
        summary: Driftprint is forwarding telemetry without analyzing it
        description: Analysis is stuck or out of disk. No telemetry is lost, but drift would go unseen.
        runbook_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}/runbook#driftprintanalysisgap'
    - alert: DriftprintEventsBackingUp
      expr: (((max by (job) ((time() - driftprint_oldest_pending_event_timestamp_seconds) * (driftprint_oldest_pending_event_timestamp_seconds
        > bool 0))) or last_over_time((max by (job) ((time() - driftprint_oldest_pending_event_timestamp_seconds) * (driftprint_oldest_pending_event_timestamp_seconds
        > bool 0)))[1h:15s])) * on () group_left (base_url) (topk by () (1, group by (base_url) (last_over_time(driftprint_build_info[1d])))
        or on () vector(1))) > 600
      for: 5m
      labels:
        severity: warning
        base_url: '{{ "" }}'
      annotations:
        summary: Driftprint's evaluation events have waited for over ten minutes
        description: Their destination is down or slow. Events are dropped once the outbox is full.
        runbook_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}/runbook#driftprinteventsbackingup'
    - alert: DriftprintLimitReached
      expr: ((sum by (job, limit) (increase(driftprint_limits_reached_total[30m]))) * on () group_left (base_url) (topk by
        () (1, group by (base_url) (last_over_time(driftprint_build_info[1d]))) or on () vector(1))) > 0
      for: 0s
      labels:
        severity: info
        base_url: '{{ "" }}'
      annotations:
        summary: Driftprint reached its limit on {{ $labels.limit }}
        description: What is past the limit is not analyzed in full.
        runbook_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}/runbook#driftprintlimitreached'
    - alert: DriftprintDown
      expr: ((absent(driftprint_build_info) or (1 - up) and on (job, instance) last_over_time(driftprint_build_info[1d]) and
        on () driftprint_build_info) * on () group_left (base_url) (topk by () (1, group by (base_url) (last_over_time(driftprint_build_info[1d])))
        or on () vector(1))) > 0
      for: 5m
      labels:
        severity: critical
        base_url: '{{ "" }}'
      annotations:
        summary: Driftprint is down{{ with $labels.instance }} on {{ . }}{{ end }}
        description: It is not running, or its metrics cannot be scraped or queried, so no other alert can fire. If it runs
          inline and has stopped, traces are not reaching their backend either.
        runbook_url: '{{ with $labels.base_url }}{{ . }}{{ else }}http://localhost:9464{{ end }}/runbook#driftprintdown'
