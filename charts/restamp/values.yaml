image:
  # Where you have pushed the image.
  repository: restamp
  # Defaults to the chart's appVersion.
  tag: ""
  # If set, it is used in place of the tag.
  digest: ""
  # The image pull policy.
  pullPolicy: IfNotPresent
# Secrets for pulling the image.
imagePullSecrets: []
# Every replica serves the webhook; one runs the controller.
replicas: 2

restarts:
  # Wait until the config has been unchanged for this long, so that nearby changes cause one restart.
  settle: 5s
  # What a change leads to: rollout, restart-at, sync or manual. See docs/triggers-and-holds.md.
  defaultTrigger: rollout
  # The least time between two restarts of a workload.
  minInterval: 0s
  # Restart only inside this window, such as "Mon-Fri 02:00-04:00 Europe/Berlin".
  window: ""
  # Whether a restart takes over from an unfinished rollout (supersede) or waits for it (wait).
  duringRollout: supersede
  # Space out a workload's restarts after three in ten minutes.
  stormBrake: true
  # How many of restamp's rollouts may run at a time. 0 means no limit.
  maxConcurrentRollouts: 0
  # How long after the last pod is replaced a crash still counts against the change. It delays nothing.
  bake: 5m
  # When the new pods fail: undo takes pinned ConfigMaps back, and counts the failure towards a halt.
  # halt only counts it, and continue only reports it.
  onFailure: undo
  # A ConfigMap that restarts five or more workloads goes to two, then a tenth, then the rest. Each stage must run well for
  # this long before the next opens. 0 turns these stages off.
  stagePause: 1m
  # ConfigMaps with the same name and content in several namespaces share those stages.
  stageCopies: true

follow:
  # Opt in every workload, unless its annotations opt it out.
  all: false
  # Restart pods when the Secrets Store CSI driver rotates their secrets.
  csi: false
  # Let Wave's extra-configmaps and extra-secrets annotations name other namespaces.
  crossNamespace: false
  # More kinds that embed a pod template. Give apiVersion, kind, plural, and template if the path is not spec.template.
  workloadKinds: []
  # Other names for Reloader's annotations. It takes the same keys as custom_annotations in Reloader's chart.
  reloaderAnnotations: {}
# Write nothing to any workload, and report each restart that would be made. This turns the webhook off.
dryRun: false

pin:
  # Support restamp.dev/pin. With false, there is no webhook for pods, and restamp may not create or delete snapshots.
  enabled: true
  # Also pin the Secrets that restamp.dev/pin lists. restamp may then create and delete Secrets, under the policy below.
  secrets: false
  # How long to keep a snapshot after the last pod template, revision or pod has stopped using it.
  snapshotGrace: 10m
  # The keys of the labels to copy from a ConfigMap or Secret to its snapshots, for a policy that requires them.
  # Name none that a GitOps tool prunes by, such as app.kubernetes.io/instance.
  snapshotLabels: []
  # What happens to new pods of pinned workloads while restamp is down. With Fail they wait. With Ignore they start,
  # unpinned unless webhook.mutatingPolicies takes effect.
  failurePolicy: Ignore
  # Install an admission policy that lets restamp create and delete only snapshots.
  policy: true

notifications:
  # A Secret whose key "url" says where to send restarts and holds.
  secretName: ""
  # json, text, slack, teams or gchat.
  sink: json
  # Goes before each text, to tell clusters apart.
  prefix: ""
  # Destinations that a Namespace may choose with restamp.dev/notify, as in
  # {payments: {secretName: chat-urls, key: payments, sink: slack}}. key defaults to url, and sink to the one above.
  destinations: {}

scope:
  # Manage only these namespaces, with Roles in place of a ClusterRole.
  namespaces: []
  # Leave these namespaces alone.
  ignoredNamespaces: []
  # Manage only the namespaces with these labels, as in "team in (a,b)".
  namespaceSelector: ""
  # Follow only the ConfigMaps and Secrets with these labels.
  sourceSelector: ""
  # With false, restamp has no permission to read your Secrets.
  secrets: true
  # With false, restamp has no permission to read your ConfigMaps.
  configMaps: true
  # Kinds to skip, by their plural, as in [daemonsets]. restamp gets no permission to change them.
  ignoredKinds: []

webhook:
  # Without the webhook, pin and the sync trigger do not work, and replacing a workload can cause an extra rollout.
  enabled: true
  # 10250 passes the default firewall of a private GKE cluster. On EKS Fargate and with hostNetwork,
  # the kubelet uses that port, so choose another, such as 10260.
  port: 10250
  # If set, the API server calls this base URL in place of the Service.
  url: ""
  # The path that the API server calls, which is how restamp tells it from other callers. Leave it empty, and restamp
  # writes a secret one. Only with url, under Argo CD or `helm template`, set your own: /$(openssl rand -hex 24).
  path: ""
  # With Fail, an outage of restamp blocks writes to the workloads that use it.
  failurePolicy: Ignore
  # How long the API server waits for an answer.
  timeoutSeconds: 3
  # Where the cluster has MutatingAdmissionPolicy, install two with which the API server itself pins new pods, and keeps
  # restamp's annotations through a replace. Both then hold while restamp is down.
  mutatingPolicies: true
  # Set it to false on GKE Autopilot, which rewrites the webhook's namespaceSelector. The chart then declares none.
  manageNamespaceSelector: true
  # Call the webhook only for namespaces that also match these label expressions.
  namespaceExpressions: []
  # Limits the webhook to workloads with these labels.
  objectSelector: {}
  # Annotations for the MutatingWebhookConfiguration, for example for your own CA injector.
  annotations: {}
  # The field managers whose writes count as a GitOps sync. Empty means Argo CD's and Flux's.
  gitopsManagers: []

certificate:
  # self-managed, cert-manager or existing-secret.
  mode: self-managed
  # With existing-secret: the kubernetes.io/tls Secret to serve.
  secretName: ""
  # With existing-secret: the PEM that the API server is to trust, unless something else injects it.
  caBundle: ""
  # With cert-manager: your own issuer, in place of the chart's CA. It must fill ca.crt.
  issuerRef: {}
  # A ConfigMap whose ca.crt signs the API server's client certificate. restamp then goes by that, and not by the path.
  clientCAConfigMap: ""

log:
  # text or json.
  format: text
  # trace, debug, info, warn or error.
  level: info

metrics:
  # The port of /metrics, /livez and /readyz.
  port: 9090
  # Name each workload that is not current, so that its alerts can go to its team. Anyone who reaches the port can read
  # the names; networkPolicy.metricsFrom limits who does.
  perWorkload: false
  # A ServiceMonitor for the Prometheus Operator.
  serviceMonitor: false
  # How often Prometheus scrapes it, as in 30s. Empty means Prometheus's own interval.
  interval: ""
  # A PrometheusRule with restamp's alerts.
  alerts: false
  # The PromQL label matchers that pick this install's series. Empty for namespace="<its namespace>", which fits the ServiceMonitor.
  alertSelector: ""
  # A ConfigMap with a dashboard, for Grafana's sidecar.
  dashboard: false
  # Labels for the ServiceMonitor, the PrometheusRule and the dashboard, so that your Prometheus selects them.
  labels: {}

service:
  # Annotations for the Service.
  annotations: {}

networkPolicy:
  # Closes every port but the webhook's and the metrics'.
  enabled: false
  # The peers that may call the webhook, such as the API server's ipBlock; empty for all.
  webhookFrom: []
  # The peers that may read the metrics; empty for all.
  metricsFrom: []

podDisruptionBudget:
  # Applies with more than one replica.
  enabled: true
  # Either maxUnavailable or minAvailable; set the other to null.
  bounds: {maxUnavailable: 1}

rbac:
  # With false, you must create the RBAC objects yourself. `helm template` with true shows them.
  create: true
  # With false, restamp only names the pods that it would evict, for you to delete.
  evict: true
serviceAccount:
  # With false, the ServiceAccount must already exist.
  create: true
  # Defaults to the name of the Deployment.
  name: ""
  # Annotations for the ServiceAccount.
  annotations: {}

# The request covers 5,000 workloads that are not pinned, and the limit a flood of reviews on top: see docs/performance.md.
resources:
  requests: {cpu: 10m, memory: 48Mi}
  limits: {memory: 192Mi}
# The pod's security context. Together with securityContext, it meets the restricted Pod Security level.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
# The container's security context.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
# The rollout strategy. The webhook keeps all its replicas through an upgrade.
strategy:
  rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
# Timings of the liveness probe.
livenessProbe: {periodSeconds: 10, timeoutSeconds: 5}
# Timings of the readiness probe.
readinessProbe: {periodSeconds: 2, timeoutSeconds: 2}
# Set it if the API server cannot reach pod addresses, as on some overlay networks.
hostNetwork: false
# The pods' priority class.
priorityClassName: ""
# The pods' node selector.
nodeSelector: {}
# The pods' affinity.
affinity: {}
# The pods' tolerations.
tolerations: []
# If empty, the chart spreads the replicas over nodes and zones where it can.
topologySpreadConstraints: []
# Labels for every object.
commonLabels: {}
# Annotations for every object but the pods. An annotation that is set for one object takes precedence.
commonAnnotations: {}
# Annotations for the Deployment.
deploymentAnnotations: {}
# Labels for the pods.
podLabels: {}
# Annotations for the pods.
podAnnotations: {}
# The name of the Deployment and of its RBAC. The Service and the MutatingWebhookConfiguration are always named restamp.
fullnameOverride: ""
# Installs into this namespace in place of the release's.
namespaceOverride: ""
# More flags for `restamp run`, other than those that the values above stand for.
extraArgs: []
# More environment variables.
extraEnv: []
# More volumes.
extraVolumes: []
# More volume mounts.
extraVolumeMounts: []
# More manifests, each passed through `tpl`.
extraObjects: []
