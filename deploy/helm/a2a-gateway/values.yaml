# No image is published: build one from the Dockerfile, push it to your registry, and name it here.
image:
  repository: a2a-gateway
  tag: "" # default: the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The gateway's config file. It needs `public_url`, `agents`, and `callers` or `issuers`: see ../example-values.yaml.
# Running pods take up most changes. The chart replaces them for the keys that need a restart.
config:
  database: ${DATABASE_URL}
  secret_key: ${GATEWAY_SECRET}
  workers: 1
  shutdown_delay: 5s # for a stopping pod to leave the Service before its ports close
  shutdown_grace: 25s

# Each ${NAME} in `config` is a key of a Secret: one that you keep, one made from `secrets`, or both.
existingSecret: ""
secrets: {}
env: [] # such as OTEL_EXPORTER_OTLP_ENDPOINT

replicaCount: 2
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 6
  targetCPUUtilizationPercentage: 70
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1
terminationGracePeriodSeconds: 40 # more than shutdown_delay and shutdown_grace together

service:
  type: ClusterIP
  httpPort: 8080
  grpcPort: 50051
  annotations: {}

# A worker uses at most one core.
resources:
  requests: {cpu: 500m, memory: 256Mi}
  limits: {memory: 1Gi}

podAnnotations: {}
volumes: [] # for the files that `config` names, such as certificates
volumeMounts: []
nodeSelector: {}
tolerations: []
affinity: {}
