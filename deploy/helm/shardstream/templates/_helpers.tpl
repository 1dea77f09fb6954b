{{- define "shardstream.name" -}}
{{ ternary .Release.Name (printf "%s-shardstream" .Release.Name) (contains "shardstream" .Release.Name) | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "shardstream.labels" -}}
app.kubernetes.io/name: shardstream
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "shardstream.files" -}}
shardstream.yaml: {{ required "give the configuration with --set-file config=shardstream.yaml" .Values.config | quote }}
{{- range $name, $text := .Values.files }}
{{ $name | quote }}: {{ $text | quote }}
{{- end }}
{{- end }}

{{/* What the pods of the roles and of setup share. It takes values and configMap. */}}
{{- define "shardstream.pod" -}}
serviceAccountName: {{ .values.serviceAccountName }}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson .values.image.pullSecrets }}
nodeSelector: {{ toJson .values.nodeSelector }}
tolerations: {{ toJson .values.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
volumes:
  - name: config
    configMap: {name: {{ .configMap }}}
  {{- with .values.secretName }}
  - name: secrets
    secret: {secretName: {{ quote . }}, defaultMode: 288} # 0440
  {{- end }}
{{- end }}

{{/* It takes values and resources. */}}
{{- define "shardstream.container" -}}
name: shardstream
image: {{ printf "%s:%v" .values.image.repository .values.image.tag | quote }}
imagePullPolicy: {{ .values.image.pullPolicy }}
workingDir: /etc/shardstream
env:
  - name: GOMEMLIMIT
    valueFrom: {resourceFieldRef: {resource: limits.memory}}
  {{- range .values.env }}
  - {{ toJson . }}
  {{- end }}
envFrom: {{ toJson .values.envFrom }}
resources: {{ toJson .resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: config, mountPath: /etc/shardstream, readOnly: true}
  {{- if .values.secretName }}
  - {name: secrets, mountPath: /etc/secrets, readOnly: true}
  {{- end }}
{{- end }}
