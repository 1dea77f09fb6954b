{{- $name := include "shardstream.name" . }}
{{- $scheme := ternary "HTTPS" "HTTP" .Values.https }}
{{- range $role, $settings := .Values.roles }}
{{- if $settings.replicas }}
{{- $labels := printf "%s\napp.kubernetes.io/component: %s" (include "shardstream.labels" $) $role }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-{{ $role }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ $settings.replicas }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        # A running process does not take up new addresses by itself.
        checksum/config: {{ include "shardstream.files" $ | sha256sum | quote }}
        {{- with $.Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "shardstream.pod" (dict "values" $.Values "configMap" $name) | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
      containers:
        - {{- include "shardstream.container" (dict "values" $.Values "resources" ($settings.resources | default $.Values.resources)) | nindent 10 }}
          args: [run, --roles={{ $role }}, "--listen=:8080"]
          ports:
            - {name: http, containerPort: 8080}
          # Not /healthz: it fails while a server is down, which no restart mends.
          livenessProbe:
            httpGet: {path: /livez, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- if eq $role "api" }}
          # It answers until the Service has stopped sending it requests.
          lifecycle:
            preStop: {sleep: {seconds: 5}}
          {{- end }}
{{- end }}
{{- end }}
