{{- if include "restamp.mode" . }}
{{- $managesSelector := include "restamp.managesSelector" . }}
{{- if and .Values.webhook.namespaceExpressions (not $managesSelector) }}
{{- fail "webhook.namespaceExpressions needs webhook.manageNamespaceSelector; use scope.namespaceSelector in its place" }}
{{- end }}
{{- /* AKS would add to each namespaceSelector, which Helm 4 takes for a conflict and Argo CD for drift. */}}
{{- $annotations := dict "admissions.enforcer/disabled" "true" }}
{{- if eq .Values.certificate.mode "cert-manager" }}
{{- $_ := set $annotations "cert-manager.io/inject-ca-from" (printf "%s/restamp-tls" (include "restamp.namespace" .)) }}
{{- end }}
{{- $pathToReplace := include "restamp.pathToReplace" . }}
{{- $path := .Values.webhook.path | default $pathToReplace }}
{{- if $pathToReplace }}
{{- $_ := set $annotations "restamp.dev/move-path-after-rollout" (include "restamp.selector" . | replace ": " "=" | replace "\n" ",") }}
{{- /* Flux would put the declared path back. */}}
{{- $_ := set $annotations "helm.toolkit.fluxcd.io/driftDetection" "disabled" }}
{{- end }}
{{- $annotations = mergeOverwrite $annotations (.Values.webhook.annotations | default dict) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{ include "restamp.metadata" (list . "restamp" (dict "namespace" "" "annotations" $annotations)) }}
webhooks:
  {{- include "restamp.entry" (list . "stamp" $path) }}
    {{- include "restamp.forWorkloads" (list . (list "CREATE" "UPDATE") .Values.webhook.failurePolicy) }}
      {{- if not .Values.follow.all }}
      # The old object counts too: a replace drops the marks that the webhook must put back.
      - name: annotated-for-restamp
        expression: >-
          {{- include "restamp.isAnnotated" . | nindent 10 }}
      {{- end }}
  {{- if include "restamp.pinned" . | fromJsonArray }}
  {{- include "restamp.entry" (list . "pin" $path) }}
    # With Ignore, a pod that gets no answer reads the sources themselves.
    failurePolicy: {{ .Values.pin.failurePolicy | default "Ignore" }}
    timeoutSeconds: {{ .Values.webhook.timeoutSeconds }}
    # It makes a snapshot again that has been deleted.
    sideEffects: NoneOnDryRun
    matchPolicy: Equivalent
    # A later webhook may add a container.
    reinvocationPolicy: IfNeeded
    objectSelector:
      matchLabels:
        restamp.dev/pinned: "true"
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
        scope: Namespaced
    {{- if not $managesSelector }}
    matchConditions:
      {{- include "restamp.scopeCondition" . }}
    {{- end }}
  {{- if not .Values.follow.all }}
  # Where a Namespace makes pin the default, a new workload needs its pins though it has no annotation.
  {{- include "restamp.entry" (list . "namespace" $path (dict "key" "restamp.dev/pin" "operator" "Exists")) }}
    {{- /* Only a selector can ask for that label. With none, this entry gets every new workload, and must block none. */}}
    {{- include "restamp.forWorkloads" (list . (list "CREATE") (empty $managesSelector | ternary "Ignore" .Values.webhook.failurePolicy)) }}
      {{- /* With a selector there is no such condition: it would keep the API server from calling again after a later webhook. */}}
      {{- if not $managesSelector }}
      # The first entry has taken the others.
      - name: not-annotated-for-restamp
        expression: >-
          {{- printf "!%s" (include "restamp.isAnnotated" .) | nindent 10 }}
      {{- end }}
  {{- if has "rollouts" (get (include "restamp.kinds" . | fromJson) "argoproj.io/v1alpha1" | default list) }}
  # A Rollout may be waiting for a new workload with no annotation, and with no pods of its own, to pin it.
  {{- include "restamp.entry" (list . "target" $path) }}
    {{- include "restamp.forWorkloads" (list . (list "CREATE") "Ignore") }}
      - name: may-be-a-workload-ref
        expression: >-
          request.resource.resource in ['deployments', 'replicasets', 'podtemplates'] &&
          (object.?spec.?replicas.orValue(0) == 0 || object.?spec.?paused.orValue(false))
      - name: not-annotated-for-restamp
        expression: >-
          {{- printf "!%s" (include "restamp.isAnnotated" .) | nindent 10 }}
  {{- end }}
  {{- end }}
  {{- end }}
{{- end }}
