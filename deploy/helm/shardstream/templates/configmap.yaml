apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "shardstream.name" . }}
  labels: {{- include "shardstream.labels" . | nindent 4 }}
data: {{- include "shardstream.files" . | nindent 2 }}
