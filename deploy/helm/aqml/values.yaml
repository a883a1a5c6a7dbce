image:
  # Build deploy/Dockerfile, push it, and name it here.
  repository: aqml
  tag: ""  # by default the chart's appVersion
  pullSecrets: []

tls:
  # A secret of type kubernetes.io/tls. Give it, or set behindProxy.
  secretName: ""
  # True if a proxy in front of the Service provides TLS. It must pass gRPC, with no limit on body size.
  behindProxy: false

# A secret with admin-token, auth_token (Ray's) and postgres-password. By default one is generated.
# Tools that only render the chart, such as Argo CD, need this, or each render would generate new values.
existingSecret: ""

server:
  service:
    type: ClusterIP
    port: 50051
  # Uploads and models.
  storage:
    size: 50Gi
    className: ""
  # Each running job has a driver of about 300 MB here, and a copy of its table.
  # Half of the memory limit is for drivers, and half for validation and free devices.
  resources:
    requests: {cpu: "1", memory: 4Gi}
    limits: {memory: 8Gi}
  retentionDays: null
  # Set it to the current time, such as "2027-01-31T09:00:00Z", when you restore a backup.
  revokeTokensBefore: null
  # Devices that users may request in addition to the simulator, such as "fake:*" and "ibm:*".
  devices: []
  # Charges fake: devices to a separate ledger, with these QPU seconds for the lab in each period.
  rehearsalAllowance: null
  # More flags of `aqml serve`.
  extraArgs: []

ibm:
  # A secret with the entries key and instance. Only the server gets it.
  secretName: ""
  # QPU seconds in each period.
  labAllowance: null
  userAllowance: null

ray:
  version: 2.61.0  # the one in the image
  idleTimeoutSeconds: 120
  head:
    resources:
      requests: {cpu: 500m, memory: 2Gi}
      limits: {memory: 4Gi}
  workers:
    minReplicas: 0
    maxReplicas: 4
    cpus: 4
    memory: 8Gi
    nodeSelector: {}
    tolerations: []

postgresql:
  # A secret whose entry url is postgresql://USER:PASSWORD@HOST/NAME. Without it, the chart runs PostgreSQL.
  externalSecret: ""
  image: postgres:18
  storage:
    size: 10Gi
    className: ""
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 1Gi}

networkPolicy:
  enabled: true
  # NetworkPolicy peers that may read the metrics. By default the pods of this namespace.
  metricsFrom:
    - podSelector: {}
