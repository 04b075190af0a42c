# Written by `python -m grafana.source`. Edit its sources instead.
apiVersion: 1
templates:
- orgId: 1
  name: driftprint
  template: "{{/* Notification templates for Alertmanager. Grafana gets a copy: run `python -m grafana.source` after an edit.\
    \ */}}\n\n{{/* Plain text, for webhook, paging and email integrations. */}}\n{{ define \"driftprint.title\" -}}\n  {{-\
    \ with .Alerts.Firing -}}\n    {{ (index . 0).Annotations.summary }}{{ if gt (len .) 1 }} (1 of {{ len . }} alerts){{\
    \ end }}\n  {{- else -}}\n    Resolved: {{ (index .Alerts 0).Annotations.summary }}\n  {{- end -}}\n{{- end }}\n\n{{/*\
    \ Every firing alert is named, and the first five have their details. */}}\n{{ define \"driftprint.text\" -}}\n{{ range\
    \ $index, $alert := .Alerts.Firing }}{{ with $alert.Annotations -}}\n{{ .summary }}\n{{ if lt $index 5 -}}\n{{ .description\
    \ }}\n{{ with .page_url }}Details and decision: {{ . }}\n{{ end }}{{ with .trace_url }}Example trace: {{ . }}\n{{ end\
    \ }}Runbook: {{ .runbook_url }}\n\n{{ end }}{{ end }}{{ end }}{{ range .Alerts.Resolved }}Resolved: {{ .Annotations.summary\
    \ }}\n{{ end }}\n{{- end }}\n\n{{/* Names come from telemetry. Escaping keeps one such as <!channel> from becoming a mention\
    \ or a link. */}}\n{{ define \"driftprint.slack.escape\" -}}\n  {{ . | reReplaceAll \"&\" \"&amp;\" | reReplaceAll \"\
    <\" \"&lt;\" | reReplaceAll \">\" \"&gt;\" }}\n{{- end }}\n\n{{ define \"driftprint.slack.title\" -}}\n  {{- with .Alerts.Firing\
    \ -}}\n    {{ template \"driftprint.slack.escape\" (index . 0).Annotations.summary }}\n    {{- if gt (len .) 1 }} (1 of\
    \ {{ len . }} alerts){{ end }}\n  {{- else -}}\n    Resolved: {{ template \"driftprint.slack.escape\" (index .Alerts 0).Annotations.summary\
    \ }}\n  {{- end -}}\n{{- end }}\n\n{{ define \"driftprint.slack.title_link\" -}}\n  {{ with (index (or .Alerts.Firing\
    \ .Alerts) 0).Annotations }}{{ or .page_url .runbook_url }}{{ end }}\n{{- end }}\n\n{{ define \"driftprint.slack.text\"\
    \ -}}\n{{ range $index, $alert := .Alerts.Firing }}{{ with $alert.Annotations -}}\n{{ if $index }}{{ template \"driftprint.slack.escape\"\
    \ .summary }}\n{{ end }}{{ if lt $index 5 -}}\n{{ template \"driftprint.slack.escape\" .description }}\n{{ with .page_url\
    \ }}<{{ . }}|Details and decision> \xB7 {{ end }}\n{{- with .trace_url }}<{{ . }}|Example trace> \xB7 {{ end }}<{{ .runbook_url\
    \ }}|Runbook>\n\n{{ end }}{{ end }}{{ end }}\n{{- range .Alerts.Resolved }}Resolved: {{ template \"driftprint.slack.escape\"\
    \ .Annotations.summary }}\n{{ end }}\n{{- end }}\n"
