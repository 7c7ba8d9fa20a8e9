# Add this to an Application, and set the image. Its other PostSync hooks then start once every pod runs the synced config.
# It waits for up to 15m. Argo CD has no limit by default; if you set controller.sync.timeout.seconds, allow it 16m.
# To wait for the bake too, add --baked to the args, and add the bake (5m by default) to both timeouts.
apiVersion: batch/v1
kind: Job
metadata:
  name: restamp-wait
  annotations:
    argocd.argoproj.io/hook: PostSync
    argocd.argoproj.io/sync-wave: "-1"
spec:
  backoffLimit: 0
  template:
    metadata:
      # A mesh's sidecar can keep a Job from ending.
      labels: {sidecar.istio.io/inject: "false"}
      annotations: {linkerd.io/inject: disabled}
    spec:
      serviceAccountName: restamp-wait
      restartPolicy: Never
      containers:
        - name: wait
          image: registry.example.com/restamp:0.2.0
          args: [wait, --all, --timeout=15m]
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {cpu: 500m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: restamp-wait
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: restamp-wait
rules:
  - apiGroups: [""]
    resources: [configmaps, secrets, pods, podtemplates, events]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets, replicasets]
    verbs: [get, list]
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: [get, list]
  - apiGroups: [argoproj.io]
    resources: [rollouts]
    verbs: [get, list]
  - apiGroups: [apps.openshift.io]
    resources: [deploymentconfigs]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: restamp-wait
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: restamp-wait}
subjects:
  - {kind: ServiceAccount, name: restamp-wait}
