{{- /*
Save this in your top chart as templates/restamp-wait.yaml. An upgrade then fails if the restart for its config does.
It waits for up to @WAIT@, and Helm gives up after 5m. So give Helm, or a HelmRelease, a timeout of @HELM@:
  helm upgrade --timeout @HELM@ --rollback-on-failure ...    (in Helm 3, --atomic)
@BAKE@
It waits for the release's workloads in the release's namespace, and fails if there are none.
A change that awaits an approval, a sync, a window, a promotion or the end of a freeze times out. Use --no-hooks for it.
Helm does not run it on an install or a rollback.
*/}}

{{- $kinds := dict "Deployment" "apps/v1" "StatefulSet" "apps/v1" "DaemonSet" "apps/v1" "CronJob" "batch/v1" "Job" "batch/v1" }}
{{- $customKinds := dict "Rollout" "argoproj.io/v1alpha1" "DeploymentConfig" "apps.openshift.io/v1" }}
{{- range $kind, $version := $customKinds }}
  {{- if $.Capabilities.APIVersions.Has (printf "%s/%s" $version $kind) }}
    {{- $_ := set $kinds $kind $version }}
  {{- end }}
{{- end }}
{{- $name := printf "%s-restamp-wait" (.Release.Name | trunc 50 | trimSuffix ".") }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    helm.sh/hook: post-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  activeDeadlineSeconds: @DEADLINE@
  # A Job that has failed stays for a day, for its log.
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      # A mesh's sidecar can keep a Job from ending.
      labels: {sidecar.istio.io/inject: "false"}
      annotations: {linkerd.io/inject: disabled}
    spec:
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - {{ kindIs "string" . | ternary (dict "name" .) . | toJson }}
        {{- end }}
      {{- end }}
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      containers:
        - name: wait
          image: @IMAGE@
          args: [wait, {{ printf "--helm-release=%s" .Release.Name | quote }}, @FLAGS@]
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {cpu: 500m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    helm.sh/hook: post-upgrade
    helm.sh/hook-weight: "-2"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    helm.sh/hook: post-upgrade
    helm.sh/hook-weight: "-2"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
rules:
  - apiGroups: [""]
    resources: [configmaps, secrets, pods, events]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get, list]
  {{- /* Nobody may grant a right that they lack, so these are only what a namespace's admin has. If you follow CSI
  volumes, add secretproviderclasses and secretproviderclasspodstatuses. If a Rollout refers to one, add podtemplates. */}}
  {{- range $kind, $version := $kinds }}
  - apiGroups: [{{ dir $version }}]
    resources: [{{ lower $kind }}s]
    verbs: [get, list]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    helm.sh/hook: post-upgrade
    helm.sh/hook-weight: "-2"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
