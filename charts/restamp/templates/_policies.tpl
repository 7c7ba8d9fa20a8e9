{{/*
The version in which to install the MutatingAdmissionPolicies, or nothing. Before 1.34.3 a policy can fail a write in a
namespace that was just created, whatever its failurePolicy. Values that an upgrade reuses may lack the switch.
*/}}
{{- define "restamp.policies.apiVersion" }}
{{- $isWanted := and (include "restamp.mode" .) (ne (toString .Values.webhook.mutatingPolicies) "false") }}
{{- if and $isWanted (semverCompare ">=1.34.3-0" .Capabilities.KubeVersion.Version) }}
  {{- $served := list }}
  {{- range list "admissionregistration.k8s.io/v1" "admissionregistration.k8s.io/v1beta1" }}
    {{- if $.Capabilities.APIVersions.Has (printf "%s/MutatingAdmissionPolicy" .) }}{{ $served = append $served . }}{{ end }}
  {{- end }}
  {{- first $served | default "" }}
{{- end }}
{{- end }}

{{/*
A setting that narrows what restamp does in a way that the chart cannot copy, or nothing. The webhook asks restamp on
each call. A policy cannot, and would keep pods on snapshots that nothing moves on.
*/}}
{{- define "restamp.policies.obstacle" }}
{{- $flags := list "namespaces" "namespaces-to-ignore" "namespace-selector" "ignored-workload-types" "resources-to-ignore"
  "pin" "webhook" "dry-run" "webhook-url" }}
{{- $variables := list "KUBERNETES_NAMESPACE" }}
{{- range $flags }}{{ $variables = append $variables (printf "RESTAMP_%s" (upper . | replace "-" "_")) }}{{ end }}

{{- $found := list }}
{{- range .Values.extraArgs }}
  {{- $flag := splitList "=" . | first }}
  {{- if and (hasPrefix "--" $flag) (has (trimPrefix "--" $flag) $flags) }}
    {{- $found = append $found (printf "%s in extraArgs" $flag) }}
  {{- end }}
{{- end }}
{{- range .Values.extraEnv }}
  {{- if has .name $variables }}{{ $found = append $found (printf "%s in extraEnv" .name) }}{{ end }}
{{- end }}
{{- if contains "$(" (toJson (pick .Values.scope "namespaces" "ignoredNamespaces" "namespaceSelector")) }}
  {{- $found = append $found "a variable in scope" }}
{{- end }}
{{- /* restamp takes a term that no label can match, and the API server would refuse the policy for it. */}}
{{- $name := `[[:alnum:]]([\w.-]{0,61}[[:alnum:]])?` }}
{{- range include "restamp.policies.selected" . | fromJsonArray }}
  {{- $isValid := regexMatch (printf `^(%[1]s(\.%[1]s)*/)?%[2]s$` "[a-z0-9]([a-z0-9-]*[a-z0-9])?" $name) .key }}
  {{- range .values }}{{ $isValid = and $isValid (regexMatch (printf "^(%s)?$" $name) .) }}{{ end }}
  {{- if not $isValid }}{{ $found = append $found (printf "the term for %s in scope.namespaceSelector" .key) }}{{ end }}
{{- end }}
{{- first $found | default "" }}
{{- end }}

{{/* scope.namespaceSelector as a JSON list of requirements. It follows src/model/policy/labels.rs. */}}
{{- define "restamp.policies.selected" }}
{{- $requirements := list }}
{{- range regexFindAll `[^,(]+(\([^)]*\))?` (.Values.scope.namespaceSelector | default "" | trim | trimAll `"`) -1 }}
  {{- $term := trim . }}
  {{- $key := regexFind `[\w./-]+` $term }}
  {{- $test := regexReplaceAll `^[!\s]*[\w./-]+` $term "" | nospace }}
  {{- if not $term }}
  {{- else if regexMatch `^((==?|:)\*)?$` $test }}
    {{- $operator := hasPrefix "!" $term | ternary "DoesNotExist" "Exists" }}
    {{- $requirements = append $requirements (dict "key" $key "operator" $operator) }}
  {{- else }}
    {{- $operator := regexMatch "^(!=|notin)" $test | ternary "NotIn" "In" }}
    {{- $values := regexReplaceAll `^(!=|==?|:|(not)?in\()|\)$` $test "" | splitList "," }}
    {{- $requirements = append $requirements (dict "key" $key "operator" $operator "values" $values) }}
  {{- end }}
{{- end }}
{{- toJson $requirements }}
{{- end }}

{{/* A binding, and its policy up to the namespaces that it is for: (list $ NAME). */}}
{{- define "restamp.policies.start" }}
{{- $ := first . }}
{{- $name := printf "%s-%s" (include "restamp.name" $) (last .) }}
{{- $called := include "restamp.namespaceRequirements" $ | fromJsonArray }}
---
apiVersion: {{ include "restamp.policies.apiVersion" $ }}
kind: MutatingAdmissionPolicyBinding
{{ include "restamp.metadata" (list $ $name (dict "namespace" "")) }}
spec:
  policyName: {{ $name }}
---
apiVersion: {{ include "restamp.policies.apiVersion" $ }}
kind: MutatingAdmissionPolicy
{{ include "restamp.metadata" (list $ $name (dict "namespace" "")) }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        {{- concat $called (include "restamp.policies.selected" $ | fromJsonArray) | toYaml | nindent 8 }}
{{- end }}
