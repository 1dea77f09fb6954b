{{- if .Values.setup.enabled }}
{{- $name := printf "%s-setup" (include "shardstream.name" .) }}
# A copy of its own, since the release's ConfigMap is not yet made or updated when the hook runs.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "shardstream.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data: {{- include "shardstream.files" . | nindent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  labels: {{- include "shardstream.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 1
  activeDeadlineSeconds: {{ int .Values.setup.timeoutSeconds }}
  template:
    metadata:
      labels: {{- include "shardstream.labels" . | nindent 8 }}
        app.kubernetes.io/component: setup
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      restartPolicy: Never
      {{- include "shardstream.pod" (dict "values" .Values "configMap" $name) | nindent 6 }}
      containers:
        - {{- include "shardstream.container" (dict "values" .Values "resources" .Values.resources) | nindent 10 }}
          args: [setup]
{{- end }}
