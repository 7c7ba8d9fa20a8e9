# What `restamp run` takes, so that the chart can refuse whatever it would exit on. A test holds this against the binary.
#
#   takes    a form from below, or duration or window. A flag with none takes any text
#   from     the value that the chart fills it from
#   list     it takes several, with commas between, and may be repeated
#   repeats  it may be repeated
#   equals   it takes a value only after "="
flags:
  system-namespace: {takes: name}
  metrics-listen: {takes: address, from: metrics.port}
  per-workload-metrics: {takes: boolean, from: metrics.perWorkload}
  leader-elect: {takes: boolean}
  dry-run: {takes: boolean, from: dryRun}
  log-format: {takes: logFormat, from: log.format}
  log-level: {takes: logLevel, from: log.level}
  kubeconfig: {}
  context: {}

  webhook: {takes: boolean, from: webhook.enabled}
  admission-listen: {takes: address, from: webhook.port}
  admission-url: {takes: admissionUrl}
  tls-name: {list: true}
  tls-dir: {from: certificate.mode}
  client-ca-file: {from: certificate.clientCAConfigMap}
  ca-lifetime: {takes: duration, leastSeconds: 15}
  shutdown-delay: {takes: duration}
  gitops-managers: {list: true}

  settle: {takes: duration, from: restarts.settle}
  default-trigger: {takes: trigger, from: restarts.defaultTrigger}
  min-interval: {takes: duration, from: restarts.minInterval}
  window: {takes: window, from: restarts.window}
  during-rollout: {takes: duringRollout, from: restarts.duringRollout}
  storm-brake: {takes: boolean, from: restarts.stormBrake}
  bake: {takes: duration, from: restarts.bake}
  on-failure: {takes: onFailure, from: restarts.onFailure}
  stage-pause: {takes: duration, from: restarts.stagePause}
  stage-copies: {takes: boolean, from: restarts.stageCopies}
  max-concurrent-rollouts: {takes: count, from: restarts.maxConcurrentRollouts}

  pin: {takes: boolean, from: pin.enabled}
  pin-secrets: {takes: boolean, from: pin.secrets}
  snapshot-grace: {takes: duration, leastSeconds: 1, from: pin.snapshotGrace}
  snapshot-labels: {takes: labelToCopy, list: true, from: pin.snapshotLabels}

  namespaces: {takes: name, list: true, from: scope.namespaces}
  namespaces-to-ignore: {takes: name, list: true, from: scope.ignoredNamespaces}
  namespace-selector: {takes: selector, repeats: true, from: scope.namespaceSelector}
  resource-label-selector: {takes: selector, repeats: true, from: scope.sourceSelector}
  resources-to-ignore: {takes: sourceKind, from: scope.secrets or scope.configMaps}
  enable-csi-integration: {takes: boolean, from: follow.csi}
  ignored-workload-types: {takes: workloadKind, list: true, from: scope.ignoredKinds}

  notify-url: {takes: notifyUrl}
  notify-format: {takes: notifyFormat, from: notifications.sink}
  notify-prefix: {from: notifications.prefix}
  notify-destinations: {takes: destination, list: true, from: notifications.destinations}
  notify-dir: {from: notifications.destinations}

  workload-kind: {takes: declaredKind, list: true, from: follow.workloadKinds}
  auto-reload-all: {takes: boolean, equals: true, from: follow.all}
  cross-namespace-sources: {takes: boolean, equals: true, from: follow.crossNamespace}

  # Reloader's.
  auto-annotation: &key {takes: annotationKey, from: follow.reloaderAnnotations}
  configmap-auto-annotation: *key
  secret-auto-annotation: *key
  configmap-annotation: *key
  secret-annotation: *key
  auto-search-annotation: *key
  search-match-annotation: *key
  ignore-annotation: *key
  pause-deployment-annotation: *key
  pause-deployment-time-annotation: *key
  reload-strategy: {takes: reloadStrategy}
  reload-on-create: {}
  reload-on-delete: {}
  is-Argo-Rollouts: {}
  sync-after-restart: {takes: boolean, equals: true}
  enable-ha: {takes: boolean, equals: true}
  enable-pprof: {takes: boolean, equals: true}
  pprof-addr: {}
  webhook-url: {takes: notifyUrlOrNothing}

# Each pattern must match a whole value, and its own spaces play no part. No value may begin as `reserved` says.
# An error never repeats a credential.
forms:
  address:
    pattern: (|[0-9.]+|localhost|\[[0-9a-fA-F:.]+\]):[0-9]{1,5}
    use: IP:PORT or :PORT
  admissionUrl:
    pattern: (?i)https://[^\s?/][^\s?]*
    use: an https URL with no query
  annotationKey:
    pattern: '[\w./-]+'
    use: an annotation key, such as example.com/reload
  boolean:
    pattern: (?i)\s*["']*(true|yes|on|y|t|1|enabled|false|no|off|n|f|0|disabled)["']*\s*
    use: true or false
  count:
    pattern: \+?[0-9]{1,19}
    use: a whole number
  declaredKind:
    pattern: >-
      \s*[a-z0-9][a-z0-9.-]{0,252} / [a-zA-Z][[:alnum:]]* : [a-zA-Z][[:alnum:]]* : [a-z0-9][a-z0-9.-]{0,252}
      (: \.*[a-zA-Z][[:alnum:]]* (\.[a-zA-Z][[:alnum:]]*)*)? \s*
    use: an apiVersion with its group, a kind, a plural in lower case, and a template such as spec.template
  destination:
    pattern: (?i)\s*([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])? \s* (=\s*(json|text|slack|teams|gchat))?)?\s*
    use: NAME=FORMAT, with no URL
    credential: true
  duringRollout:
    pattern: (?i)\s*["']*(supersede|wait)["']*\s*
    use: supersede or wait
  labelToCopy:
    pattern: \s*([a-z0-9][a-z0-9.-]{0,252}/)? [[:alnum:]]([\w.-]{0,61}[[:alnum:]])? \s*
    reserved: restamp.dev/
    use: a label's key outside restamp.dev/, such as example.com/team, with no value and no wildcard
  logFormat:
    pattern: (?i)text|json
    use: text or json
  logLevel:
    pattern: (?i)\s*(trace|debug|info|warn|warning|error|fatal|panic)\s*
    use: trace, debug, info, warn or error
  name:
    pattern: \s*[a-z0-9][a-z0-9.-]{0,252}\s*
    use: the name of a namespace, with no wildcard
  notifyFormat:
    pattern: (?i)json|text|slack|teams|gchat
    use: json, text, slack, teams or gchat
  notifyUrl:
    pattern: (?i)\s*https?://\S.*\s*
    use: an http or https URL
    credential: true
  notifyUrlOrNothing:
    pattern: (?i)|\s*https?://\S.*\s*
    use: an http or https URL
    credential: true
  onFailure:
    pattern: (?i)\s*["']*(undo|halt|continue)["']*\s*
    use: undo, halt or continue
  reloadStrategy:
    pattern: env-vars|annotations
    use: env-vars or annotations
  selector:
    pattern: >-
      \s*"* (\s* (
      (!*\s*)[\w./-]+ |
      [\w./-]+ \s* (!=\s*[\w./-]* | (==?|:)\s*([\w./-]*|\*) | \x20\s*(in|notin)\s* \( \s*[\w./-]*\s* (,\s*[\w./-]*\s*)* \))
      )? \s* (,|"*\s*$))*
    use: key, !key, key=value, key!=value or key in (a,b), with commas between several
  sourceKind:
    pattern: (?i)configmaps?|cm|secrets?|secretproviderclass(es)?|spc
    use: configmaps or secrets
  trigger:
    pattern: (?i)\s*["']*(rollout|restart[-_\x20]?at|sync|manual)["']*\s*
    use: rollout, restart-at, sync or manual
  workloadKind:
    pattern: >-
      \s*(?i:deployments?|deploy|statefulsets?|sts|daemonsets?|ds|rollouts?|ro|deploymentconfigs?|dc|cronjobs?|cj|jobs?|
      replicasets?|rs|podtemplates?) (\.\S*)? \s*
    use: a kind of workload, such as daemonsets
