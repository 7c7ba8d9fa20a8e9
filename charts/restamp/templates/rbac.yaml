{{- $name := include "restamp.name" . }}
{{- $namespace := include "restamp.namespace" . }}
{{- $kinds := include "restamp.kinds" . | fromJson }}
{{- $hasWebhook := include "restamp.mode" . }}
{{- $ownCA := eq (include "restamp.mode" .) "self-managed" }}
{{- $listed := .Values.scope.namespaces }}

{{- define "restamp.workloadRules" }}
{{- $kinds := include "restamp.kinds" . | fromJson }}
{{- $apps := get $kinds "apps/v1" | default list }}
  - apiGroups: [""]
    resources: {{ include "restamp.list" (compact (list (ternary "configmaps" "" .Values.scope.configMaps) (ternary "secrets" "" .Values.scope.secrets))) }}
    verbs: [get, list, watch]
  {{- range $version, $resources := $kinds }}
  - apiGroups: [{{ dir $version | trimAll "/" | quote }}]
    resources: {{ include "restamp.list" $resources }}
    verbs: [get, list, watch{{ if not $.Values.dryRun }}, patch{{ end }}]
  {{- end }}
  {{- with get $kinds "batch/v1" }}
  # For reruns.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list{{ if not $.Values.dryRun }}, create{{ end }}]
  {{- end }}
  {{- if .Values.follow.csi }}
  - apiGroups: [secrets-store.csi.x-k8s.io]
    resources: [secretproviderclasses]
    verbs: [get, list, watch]
  - apiGroups: [secrets-store.csi.x-k8s.io]
    resources: [secretproviderclasspodstatuses]
    verbs: [list, watch]
  {{- end }}
  {{- if not (has "replicasets" $apps) }}
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get, list]
  {{- end }}
  {{- if or (has "statefulsets" $apps) (has "daemonsets" $apps) }}
  # On adoption or creation: whether a source is newer than the revision that runs.
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [list]
  {{- end }}
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
{{- end }}

{{- /* These come last, since overlays patch the other rules by position. */}}
{{- define "restamp.podRule" }}
  # To tell which config each pod has started on.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  {{- if and .Values.rbac.evict (not .Values.dryRun) }}
  # For restamp.dev/in-place, and for pods that a revert has left on the reverted config.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- end }}
  {{- with include "restamp.pinned" . | fromJsonArray }}
  # For restamp.dev/pin. RBAC cannot limit these to snapshots, so an admission policy does.
  - apiGroups: [""]
    resources: {{ include "restamp.list" . }}
    verbs: [create, delete]
  # To tell which snapshots are in use.
  - apiGroups: [""]
    resources: [pods]
    verbs: [watch]
  - apiGroups: [apps]
    {{- $apps := get (include "restamp.kinds" $ | fromJson) "apps/v1" | default list }}
    resources: [replicasets{{ if or (has "statefulsets" $apps) (has "daemonsets" $apps) }}, controllerrevisions{{ end }}]
    verbs: [watch]
  {{- end }}
{{- end }}

{{- define "restamp.freezeRule" }}
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [{{ . | quote }}]
    verbs: [get]
{{- end }}

{{- /* (list $ KIND NAME NAMESPACE) */}}
{{- define "restamp.binding" }}
{{- $ := first . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ index . 1 }}Binding
{{ include "restamp.metadata" (list $ (index . 2) (dict "namespace" (index . 3))) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 1 }}, name: {{ index . 2 }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "restamp.account" $ }}, namespace: {{ include "restamp.namespace" $ | toYaml }}}
{{- end }}

{{- if not (or .Values.scope.secrets .Values.scope.configMaps) }}
{{- fail "scope.secrets and scope.configMaps are both false, which leaves nothing to follow" }}
{{- end }}

{{- if .Values.serviceAccount.create }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "restamp.metadata" (list . (include "restamp.account" .) (dict "annotations" .Values.serviceAccount.annotations)) }}
{{- end }}

{{- if .Values.rbac.create }}
{{- if or (not $listed) $hasWebhook }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "restamp.metadata" (list . $name (dict "namespace" "")) }}
rules:
  {{- if not $listed }}
  {{- include "restamp.workloadRules" . }}
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  {{- $custom := ternary (list "secretproviderclasses.secrets-store.csi.x-k8s.io" "secretproviderclasspodstatuses.secrets-store.csi.x-k8s.io") list .Values.follow.csi }}
  {{- range $version, $resources := omit $kinds "apps/v1" "/v1" "batch/v1" }}
  {{- range $resources }}{{ $custom = append $custom (printf "%s.%s" . (dir $version)) }}{{ end }}
  {{- end }}
  {{- with $custom }}
  # To notice when a kind is installed.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: {{ include "restamp.list" . }}
    verbs: [list, watch]
  {{- end }}
  {{- end }}
  {{- if $hasWebhook }}
  # To write the secret path and, with restamp's own CA, the CA bundle.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [restamp]
    verbs: [list, watch, patch]
  {{- end }}
  {{- if not $listed }}
  {{- include "restamp.podRule" . }}
  # To rule out a lost node, before config gets the blame for pods that fail.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  {{- end }}
{{- include "restamp.binding" (list . "ClusterRole" $name "") }}
{{- end }}

{{- range $listed }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "restamp.metadata" (list $ $name (dict "namespace" .)) }}
rules:
  {{- include "restamp.workloadRules" $ }}
  {{- include "restamp.freezeRule" . }}
  {{- include "restamp.podRule" $ }}
{{- include "restamp.binding" (list $ "Role" $name .) }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "restamp.metadata" (list . (printf "%s-own" $name)) }}
rules:
  # RBAC cannot limit a create by name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [restamp-key]
    verbs: [list, watch]
  {{- if $ownCA }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [restamp-ca]
    verbs: [list, watch, update]
  {{- end }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [restamp]
    verbs: [get, update]
  {{- if $listed }}
  {{- include "restamp.freezeRule" $namespace }}
  {{- if and $hasWebhook (include "restamp.pathToReplace" .) }}
  # To see when its own rollout is over, and the webhook can move to its secret path.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  {{- end }}
  {{- end }}
{{- include "restamp.binding" (list . "Role" (printf "%s-own" $name) $namespace) }}
{{- end }}
