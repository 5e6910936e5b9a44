# Airlock's image: the server, and the guest that every sandbox gets.
image:
  repository: registry.example.com/airlock # where you pushed what deploy/Dockerfile builds
  tag: "" # the chart's appVersion
  pullSecrets: [] # in the release's namespace; sandboxes have their own list

# What callers may run: references, digests and patterns.
images: ["debian:stable-slim"]
defaultImage: "" # the first of them

# Controls that sessions may go without. A pod cannot set a pid limit, so the chart
# installs only with pids named here. Set podPidsLimit on the kubelets first.
waive: []

# More of config.toml, such as profiles. The values above and below win over it.
settings: ""

server:
  # Off, the chart makes only the sandboxes' namespace, for a server that runs elsewhere.
  enabled: true
  storage:
    size: 20Gi
    storageClass: ""
  service:
    type: ClusterIP
    port: 7420
  # A kubernetes.io/tls Secret. With it the server speaks only TLS.
  tlsSecret: ""
  # Secrets whose keys become variables, for the env:NAME sources of profiles.
  envSecrets: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []

sandboxes:
  # Never the release's own: whoever may create pods there can read its Secrets.
  namespace: "" # RELEASE-sandboxes
  # Off, the namespace must exist, and should enforce Pod Security's restricted level.
  createNamespace: true
  runtimeClass: "" # such as gvisor or kata
  storageClass: ""
  nodeSelector: {}
  tolerations: [] # each KEY[=VALUE][:EFFECT]
  pullSecrets: []
  requestPercent: 10
  warmPods: 0
  # The hard limits of a ResourceQuota, such as {pods: 100, requests.storage: 1Ti}.
  quota: {}
