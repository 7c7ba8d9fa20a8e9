{{/* Not empty if the chart writes the registration's caBundle. */}}
{{- define "restamp.givenCA" -}}
{{ if eq .Values.certificate.mode "existing-secret" }}{{ .Values.certificate.caBundle }}{{ end }}
{{- end }}

{{/* Not empty if the chart writes the namespaceSelector. Values that an upgrade reuses may lack the switch. */}}
{{- define "restamp.managesSelector" -}}
{{ if ne (toString .Values.webhook.manageNamespaceSelector) "false" }}true{{ end }}
{{- end }}

{{- define "restamp.excludedNamespaces" -}}
{{ concat (list "kube-system" (include "restamp.namespace" .)) .Values.scope.ignoredNamespaces | uniq | toJson }}
{{- end }}

{{/* What a namespace must meet for the API server to call the webhook, as a JSON list. */}}
{{- define "restamp.namespaceRequirements" -}}
{{- $key := "kubernetes.io/metadata.name" }}
{{- $wanted := list (dict "key" $key "operator" "NotIn" "values" (include "restamp.excludedNamespaces" . | fromJsonArray)) }}
{{- with .Values.scope.namespaces }}{{ $wanted = append $wanted (dict "key" $key "operator" "In" "values" .) }}{{ end }}
{{- concat $wanted (.Values.webhook.namespaceExpressions | default list) | toJson }}
{{- end }}

{{/*
The path that this upgrade or install declares for now, and that restamp replaces with its secret one. It is empty
under `helm template`, and so under Argo CD, which would take that for drift.

- A live path that is not restamp's stays, since the pods that are about to be replaced may answer nowhere else.
- Once declared, a path is declared again as it is live. Helm 3 would otherwise remove it.
- A URL has no field of its own for the path, so the chart cannot leave that out.
*/}}
{{- define "restamp.pathToReplace" -}}
{{- if not .Values.webhook.path }}
  {{- $api := "admissionregistration.k8s.io/v1" }}
  {{- $live := dict }}
  {{- if .Release.IsUpgrade }}{{ $live = lookup $api "MutatingWebhookConfiguration" "" "restamp" }}{{ end }}
  {{- $config := ($live.webhooks | default list | first | default dict).clientConfig | default dict }}
  {{- $address := (urlParse ($config.url | default "")).path | default ($config.service).path | default "" }}
  {{- $secret := regexFind "/admit/[0-9a-f]{32}$" $address }}
  {{- $path := $secret | default (regexFind "/[^/]+$" $address) }}
  {{- $wasDeclared := hasKey (($live.metadata).annotations | default dict) "restamp.dev/move-path-after-rollout" }}
  {{- if and $path (or (not $secret) $wasDeclared .Values.webhook.url) }}
    {{- $path }}
  {{- else if .Values.webhook.url }}
    {{- /* Only with no cluster to ask does a list come back as nothing at all. */}}
    {{- $hasCluster := lookup $api "MutatingWebhookConfiguration" "" "" }}
    {{- if $hasCluster }}/admit{{ end }}
  {{- end }}
{{- end }}
{{- end }}

{{/* The start of an entry, with where the API server calls and for which namespaces: (list $ NAME PATH [REQUIREMENT]). */}}
{{- define "restamp.entry" }}
{{- $ := first . }}
{{- $ca := include "restamp.givenCA" $ }}
{{- /*
A server-side apply cannot take caBundle from restamp or cainjector, who wrote it in another mode. It can replace
the whole entry, so an entry with the chart's caBundle has a name of its own. restamp leaves such a one alone.
*/}}
{{- $name := printf "%s.%srestamp.dev" (index . 1) (empty $ca | ternary "" "given-ca.") }}
  - name: {{ $name }}
    admissionReviewVersions: [v1]
    clientConfig:
      {{- $path := index . 2 }}
      {{- with $.Values.webhook.url }}
      url: {{ trimSuffix "/" . }}{{ $path | default "/admit" }}
      {{- else }}
      {{- if not $path }}
      # No path: restamp writes a secret one, by which it tells the API server from other callers.
      {{- end }}
      service: {namespace: {{ include "restamp.namespace" $ | toYaml }}, name: restamp, {{ with $path }}path: {{ . }}, {{ end }}port: 443}
      {{- end }}
      {{- if $ca }}
      caBundle: {{ b64enc $ca }}
      {{- else }}
      # No caBundle: restamp or cert-manager writes it, and a GitOps tool then has nothing to undo.
      {{- end }}
    {{- if include "restamp.managesSelector" $ }}
    {{- $wanted := concat (include "restamp.namespaceRequirements" $ | fromJsonArray) (slice . 3) }}
    namespaceSelector:
      matchExpressions:
        {{- include "restamp.asAKSLeftIt" (list $ $name $wanted) | nindent 8 }}
    {{- end }}
{{- end }}

{{/*
The requirements of an entry's selector, as YAML: (list $ NAME WANTED). Where AKS has added its own to the live ones,
it owns the selector, and a server-side apply that dropped them would conflict. So they stay while WANTED does.
*/}}
{{- define "restamp.asAKSLeftIt" }}
{{- $name := index . 1 }}
{{- $wanted := index . 2 | toJson | fromJsonArray }}
{{- $requirements := $wanted }}
{{- $live := dict }}
{{- if (first .).Release.IsUpgrade }}
  {{- $live = lookup "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" "" "restamp" }}
{{- end }}
{{- $isEnforced := false }}
{{- range ($live.metadata).managedFields }}{{ $isEnforced = or $isEnforced (eq .manager "admissionsenforcer") }}{{ end }}
{{- range $live.webhooks }}
  {{- if and $isEnforced (eq .name $name) }}
    {{- $ours := list }}
    {{- range (.namespaceSelector).matchExpressions }}
      {{- $isAdded := and (has .key (list "control-plane" "kubernetes.azure.com/managedby")) (not (has . $wanted)) }}
      {{- if not $isAdded }}{{ $ours = append $ours . }}{{ end }}
    {{- end }}
    {{- if deepEqual $ours $wanted }}{{ $requirements = .namespaceSelector.matchExpressions }}{{ end }}
  {{- end }}
{{- end }}
{{- toYaml $requirements }}
{{- end }}

{{/* The condition that stands in for the namespaceSelector, where the platform has that. */}}
{{- define "restamp.scopeCondition" }}
      - name: namespace-in-scope
        expression: >-
          !(request.namespace in {{ include "restamp.excludedNamespaces" . }})
          {{- with .Values.scope.namespaces }} && request.namespace in {{ toJson . }}{{ end }}
{{- end }}

{{/* The rest of an entry for workloads, up to its condition on annotations: (list $ OPERATIONS FAILURE-POLICY). */}}
{{- define "restamp.forWorkloads" }}
{{- $ := first . }}
{{- $operations := index . 1 }}
    # With Ignore, a write goes through when there is no answer, and the controller catches up.
    failurePolicy: {{ index . 2 }}
    timeoutSeconds: {{ $.Values.webhook.timeoutSeconds }}
    # It creates the snapshots that it pins.
    sideEffects: NoneOnDryRun
    matchPolicy: Equivalent
    # A later webhook may add to the template, or drop the stamp.
    reinvocationPolicy: IfNeeded
    {{- with $.Values.webhook.objectSelector }}
    objectSelector:
      {{- toYaml . | nindent 6 }}
    {{- end }}
    rules:
      {{- range $version, $resources := include "restamp.kinds" $ | fromJson }}
      - apiGroups: [{{ dir $version | trimAll "/" | quote }}]
        apiVersions: [{{ base $version }}]
        resources: {{ include "restamp.list" $resources }}
        operations: {{ include "restamp.list" $operations }}
        scope: Namespaced
      {{- end }}
    matchConditions:
      {{- if not (include "restamp.managesSelector" $) }}{{ include "restamp.scopeCondition" $ }}{{ end }}
      # ReplicaSets and scheduled Jobs carry copies of their owner's annotations.
      - name: not-owned
        expression: >-
          !(request.resource.resource in ['replicasets', 'jobs']) ||
          !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false))
{{- end }}

{{/* CEL: whether a workload has an annotation that restamp reads. */}}
{{- define "restamp.isAnnotated" -}}
[object, oldObject].exists(o, o != null &&
[o, {{ range .Values.follow.workloadKinds }}o.?{{ include "restamp.templatePath" . | replace "." ".?" }}.orValue(o), {{ end -}}
o.?spec.?template.orValue(o), o.?template.orValue(o), o.?spec.?jobTemplate.?spec.?template.orValue(o)]
.exists(part, part.?metadata.?annotations.orValue({}).exists(key,
{{ range .Values.follow.reloaderAnnotations }}key == '{{ . }}' || {{ end }}key.startsWith('restamp.dev/') ||
key.contains('reloader.stakater.com/') || key.startsWith('wave.pusher.com/'))))
{{- end }}
