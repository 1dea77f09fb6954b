{{- if .Values.roles.api.replicas }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "shardstream.name" . }}
  labels: {{- include "shardstream.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "shardstream.labels" . | nindent 4 }}
    app.kubernetes.io/component: api
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "shardstream.name" . }}-api
  labels: {{- include "shardstream.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "shardstream.labels" . | nindent 6 }}
      app.kubernetes.io/component: api
{{- end }}
