# The name of the objects. By default the release's, with "-tensord" unless it holds that word.
fullnameOverride: ""

image:
  # No image is published: push the one that you have built, and name it here.
  repository: tensord
  # By default "cpu", or "latest" with GPUs.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Without effect under autoscaling.
replicas: 2

# The server computes on as many threads as the CPU limit allows, and gives tensors three quarters
# of the memory limit.
resources:
  requests: {cpu: 4, memory: 8Gi}
  limits: {cpu: 4, memory: 8Gi}

gpu:
  # For each replica. One that cannot open them does not start.
  count: 0
  resourceName: nvidia.com/gpu

# Further flags of the server, such as {max-message-size: 1GiB, otlp-endpoint: "http://otel:4317"}.
flags:
  log-format: json
env: []

# Who may call. One of these, or tls.clientSecret, must be set. The chart makes no Secret, so that
# none ends up in values or in a release's history.
auth:
  # A Secret whose key "token" holds one token. A change needs a restart.
  tokenSecret: ""
  # A Secret whose key "tokens.toml" holds a token file. A change is taken up while serving.
  tokenFileSecret: ""
  # Lets in all who can reach the port.
  none: false

# Both Secrets have the keys tls.crt, tls.key and ca.crt, as cert-manager writes them.
tls:
  # The replicas' certificate, which the proxy shows too.
  secret: ""
  # A name in it, which probes and the proxy check. By default NAME.NAMESPACE.svc.
  serverName: ""
  # Turns on mutual TLS. Its ca.crt is the clients' authority, and its certificate is what probes
  # and the proxy show as clients.
  clientSecret: ""

models:
  # The volume of --model-dir, which every replica mounts read-only. For example
  # {persistentVolumeClaim: {claimName: models, readOnly: true}}, or {emptyDir: {}} with an entry
  # of initContainers that fills the volume "models".
  volume: {}
  subPath: ""

# A volume for each replica's --data-dir. The replicas are then a StatefulSet, and the volumes
# outlive it.
data:
  enabled: false
  size: 20Gi
  storageClassName: ""

# The pod's grace period is worked out from these.
drain:
  # How long a stopping replica serves on, while its address is taken out everywhere.
  delaySeconds: 10
  # How long its runs then have to finish.
  timeoutSeconds: 30

# How long a replica may take to load its models before it is restarted.
startupSeconds: 600

rollout:
  # A new replica starts before an old one stops. Without a spare GPU, set these to 0 and 1.
  # A StatefulSet always stops one and then starts it.
  maxSurge: 1
  maxUnavailable: 0
  # The pause after each. A cluster's DNS may hide a new replica from the proxy for this long.
  minReadySeconds: 30

service:
  type: ClusterIP
  annotations: {}

# HAProxy between the Service and the replicas, to balance by call and to route by key.
proxy:
  enabled: false
  # Before 3.0, two proxies may send one key to different replicas.
  image: haproxy:3.2
  replicas: 2
  clusterDomain: cluster.local
  resources:
    requests: {cpu: 1, memory: 256Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Each list holds a NetworkPolicy's peers. An empty one lets nobody in.
networkPolicy:
  enabled: true
  # To gRPC, on the proxy and on the replicas: by default the pods of the release's namespace.
  clients:
    - podSelector: {}
  # To the metrics, which have no authentication.
  scrapers:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

monitoring:
  # These two need the Prometheus operator.
  serviceMonitor: false
  alerts: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # For the operator's selectors, such as {release: kube-prometheus-stack}.
  labels: {}

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  # The mean wait of a run; 0 for no such target. Needs prometheus-adapter, with the rule of
  # prometheus-adapter-values.yaml beside this chart.
  queueMilliseconds: 20
  # Of the CPU request; 0 for no such target. Small runs on the CPU never queue, so only this sees them.
  cpuPercent: 75
  # How long the load must stay low. A replica that goes takes its resident tensors along.
  scaleDownAfterSeconds: 600

# For the replicas' pods, as Kubernetes defines them.
podAnnotations: {}
podLabels: {}
initContainers: []
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
runtimeClassName: ""
serviceAccountName: ""
# null leaves the ids to the cluster, as OpenShift wants.
userId: 65532
