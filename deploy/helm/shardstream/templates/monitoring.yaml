{{- $name := include "shardstream.name" . }}
{{- $labels := merge (include "shardstream.labels" . | fromYaml) .Values.monitoring.labels }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{- include "shardstream.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      authorization:
        credentials:
          name: {{ required "monitoring.podMonitor needs secretName, for its token" .Values.secretName | quote }}
          key: {{ quote .Values.monitoring.tokenKey }}
      {{- if .Values.https }}
      scheme: https
      tlsConfig: {{ toJson .Values.monitoring.tlsConfig }}
      {{- end }}
{{- end }}
{{- with .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec: {{- replace "docs/runbook.md" $.Values.monitoring.runbook . | nindent 2 }}
{{- end }}
{{- with .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  labels: {{- include "shardstream.labels" $ | nindent 4 }}
    grafana_dashboard: "1"
data:
  shardstream.json: {{ quote . }}
{{- end }}
