# Built from deploy/Dockerfile and pushed to a registry of yours.
image:
  repository: shardstream
  tag: latest
  pullPolicy: IfNotPresent
  pullSecrets: []

# The text of shardstream.yaml: --set-file config=shardstream.yaml. It must set api.tokens.
config: ""
# More files beside it, by name, such as a placement directory.
files: {}

# An existing Secret. Its keys become the files /etc/secrets/<key>, for ${file:/etc/secrets/<key>} and for certificates.
secretName: ""
# For ${NAME}, as in a container's spec.
env: []
envFrom: []

# Set this if the configuration has api.tls, so that probes and scrapes use HTTPS.
https: false

# Runs `shardstream setup` before each install and upgrade. If it fails, nothing is rolled out.
setup:
  enabled: true
  timeoutSeconds: 900

# 0 replicas leaves a role out. A role may have its own resources.
roles:
  # These share the shards evenly. Size each for its share while one of them is away.
  capture:
    replicas: 2
    resources:
      requests: {cpu: 500m, memory: 512Mi}
      limits: {cpu: "4", memory: 2Gi}
  gsi: {replicas: 2}
  search: {replicas: 1}
  analytics: {replicas: 1}
  reshard: {replicas: 1}
  api: {replicas: 2}

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {cpu: "2", memory: 1Gi}

service:
  type: ClusterIP
  port: 8080

monitoring:
  # A PodMonitor of the Prometheus Operator. It logs in with this key of the Secret, which api.tokens must have too,
  # with allow: [metrics].
  podMonitor: false
  tokenKey: metrics-token
  # Its tlsConfig, if https is set.
  tlsConfig: {}
  # A PrometheusRule: --set-file monitoring.alerts=deploy/monitoring/alerts.yml
  alerts: ""
  # Where the alerts' links lead.
  runbook: docs/runbook.md
  # A ConfigMap for Grafana's sidecar: --set-file monitoring.dashboard=deploy/monitoring/dashboard.json
  dashboard: ""
  # The labels that your Prometheus selects monitors and rules by.
  labels: {}

serviceAccountName: default
podAnnotations: {}
nodeSelector: {}
tolerations: []
