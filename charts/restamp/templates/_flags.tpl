{{/* The flags that the values stand for, as a JSON list. */}}
{{- define "restamp.flags" -}}
{{- $mode := include "restamp.mode" . }}
{{- $pinned := include "restamp.pinned" . | fromJsonArray }}
{{- $restarts := .Values.restarts }}

{{- /* Names and values in turn. Overlays patch them by position, so new ones go last. */}}
{{- $settings := list
  "metrics-listen" (printf ":%d" (int .Values.metrics.port))
  "log-format" .Values.log.format
  "log-level" .Values.log.level
  "settle" $restarts.settle
  "default-trigger" $restarts.defaultTrigger
  "min-interval" $restarts.minInterval
  "during-rollout" $restarts.duringRollout
  "storm-brake" $restarts.stormBrake
  "max-concurrent-rollouts" (int64 $restarts.maxConcurrentRollouts) }}
{{- range .Values.follow.workloadKinds }}
  {{- $kind := printf "%s:%s:%s:%s" .apiVersion .kind .plural (include "restamp.templatePath" .) }}
  {{- $settings = concat $settings (list "workload-kind" $kind) }}
{{- end }}

{{- /* These are passed only where they are set. */}}
{{- $optional := dict
  "auto-reload-all" .Values.follow.all
  "enable-csi-integration" .Values.follow.csi
  "cross-namespace-sources" .Values.follow.crossNamespace
  "dry-run" .Values.dryRun
  "notify-format" (and .Values.notifications.secretName .Values.notifications.sink)
  "notify-prefix" .Values.notifications.prefix
  "window" $restarts.window
  "namespaces" (join "," .Values.scope.namespaces)
  "namespaces-to-ignore" (join "," .Values.scope.ignoredNamespaces)
  "namespace-selector" .Values.scope.namespaceSelector
  "resource-label-selector" .Values.scope.sourceSelector
  "resources-to-ignore" (print (ternary "" "secrets" .Values.scope.secrets) (ternary "" "configmaps" .Values.scope.configMaps))
  "ignored-workload-types" (join "," .Values.scope.ignoredKinds)
  "gitops-managers" (join "," .Values.webhook.gitopsManagers)
  "tls-name" (include "restamp.host" .) }}
{{- range $flag, $value := merge $optional (include "restamp.annotationFlags" . | fromJson) }}
  {{- if $value }}{{ $settings = concat $settings (list $flag $value) }}{{ end }}
{{- end }}

{{- if $mode }}
  {{- $settings = concat $settings (list "admission-listen" (printf ":%d" (int .Values.webhook.port)) "shutdown-delay" "5s") }}
{{- else }}
  {{- $settings = concat $settings (list "webhook" false) }}
{{- end }}
{{- if $pinned }}
  {{- $grace := .Values.pin.snapshotGrace | default "10m" }}
  {{- $settings = concat $settings (list "pin-secrets" (has "secrets" $pinned) "snapshot-grace" $grace) }}
{{- else }}
  {{- $settings = concat $settings (list "pin" false) }}
{{- end }}
{{- if has $mode (list "cert-manager" "existing-secret") }}
  {{- $settings = concat $settings (list "tls-dir" "/tls") }}
{{- end }}
{{- if and $mode .Values.certificate.clientCAConfigMap }}
  {{- $settings = concat $settings (list "client-ca-file" "/client-ca/ca.crt") }}
{{- end }}
{{- with include "restamp.destinations" . | fromJsonArray }}
  {{- $named := list }}
  {{- range . }}{{ $named = append $named (printf "%s=%s" .name .sink) }}{{ end }}
  {{- $settings = concat $settings (list "notify-destinations" (join "," $named) "notify-dir" "/notify") }}
{{- end }}
{{- if and $pinned (.Values.pin).snapshotLabels }}
  {{- $settings = concat $settings (list "snapshot-labels" (join "," .Values.pin.snapshotLabels)) }}
{{- end }}
{{- $settings = concat $settings (list "bake" $restarts.bake "on-failure" $restarts.onFailure) }}
{{- $settings = concat $settings (list "stage-pause" $restarts.stagePause "stage-copies" $restarts.stageCopies) }}
{{- if .Values.metrics.perWorkload }}
  {{- $settings = concat $settings (list "per-workload-metrics" true) }}
{{- end }}

{{- /* A value that is null is left to restamp's own default. */}}
{{- $flags := list }}
{{- range chunk 2 $settings }}
  {{- if not (kindIs "invalid" (last .)) }}{{ $flags = append $flags (printf "--%s=%v" (first .) (last .)) }}{{ end }}
{{- end }}
{{- toJson $flags }}
{{- end }}

{{/* notifications.destinations as a JSON list, with names and defaults filled in. One that is null is left out. */}}
{{- define "restamp.destinations" -}}
{{- $destinations := list }}
{{- range $name, $given := .Values.notifications.destinations }}
  {{- if eq $name "default" }}
    {{- fail "notifications.destinations cannot have default; notifications.secretName makes that one" }}
  {{- else if $given }}
    {{- $defaults := dict "key" "url" "sink" ($.Values.notifications.sink | default "json") }}
    {{- $destinations = append $destinations (merge (dict "name" $name) $given $defaults) }}
  {{- end }}
{{- end }}
{{- toJson $destinations }}
{{- end }}

{{/* Where one of follow.workloadKinds has its pod template. */}}
{{- define "restamp.templatePath" -}}
{{ regexReplaceAll `^\.+` (.template | default "spec.template") "" }}
{{- end }}

{{/* The flag for each replaced annotation key of Reloader's. */}}
{{- define "restamp.annotationFlags" -}}
{{- $flags := dict
  "auto" "auto-annotation" "configmap_auto" "configmap-auto-annotation" "secret_auto" "secret-auto-annotation"
  "configmap" "configmap-annotation" "secret" "secret-annotation" "search" "auto-search-annotation"
  "match" "search-match-annotation" "ignore" "ignore-annotation"
  "pausePeriod" "pause-deployment-annotation" "pauseTime" "pause-deployment-time-annotation" }}
{{- $given := dict }}
{{- range $name, $key := .Values.follow.reloaderAnnotations }}
{{- $_ := set $given (get $flags $name | required (printf "follow.reloaderAnnotations has no %s" $name)) $key }}
{{- end }}
{{- toJson $given }}
{{- end }}
