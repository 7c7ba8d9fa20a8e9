apiVersion: v1
kind: ServiceAccount
metadata:
  name: restamp
  namespace: restamp-system
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/instance: restamp
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: restamp
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/instance: restamp
rules:
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [get, list, watch, patch]
  - apiGroups: ["apps.openshift.io"]
    resources: [deploymentconfigs]
    verbs: [get, list, watch, patch]
  - apiGroups: ["apps"]
    resources: [deployments, statefulsets, daemonsets, replicasets]
    verbs: [get, list, watch, patch]
  - apiGroups: ["argoproj.io"]
    resources: [rollouts]
    verbs: [get, list, watch, patch]
  - apiGroups: ["batch"]
    resources: [cronjobs, jobs]
    verbs: [get, list, watch, patch]
  # For reruns.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, create]
  # On adoption or creation: whether a source is newer than the revision that runs.
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [list]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  # To notice when a kind is installed.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [deploymentconfigs.apps.openshift.io, rollouts.argoproj.io]
    verbs: [list, watch]
  # To write the secret path and, with restamp's own CA, the CA bundle.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [restamp]
    verbs: [list, watch, patch]
  # To tell which config each pod has started on.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # For restamp.dev/in-place, and for pods that a revert has left on the reverted config.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # For restamp.dev/pin. RBAC cannot limit these to snapshots, so an admission policy does.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, delete]
  # To tell which snapshots are in use.
  - apiGroups: [""]
    resources: [pods]
    verbs: [watch]
  - apiGroups: [apps]
    resources: [replicasets, controllerrevisions]
    verbs: [watch]
  # To rule out a lost node, before config gets the blame for pods that fail.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: restamp
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/instance: restamp
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: restamp}
subjects:
  - {kind: ServiceAccount, name: restamp, namespace: restamp-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: restamp-own
  namespace: restamp-system
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/instance: restamp
rules:
  # RBAC cannot limit a create by name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [restamp-key]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [restamp-ca]
    verbs: [list, watch, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [restamp]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: restamp-own
  namespace: restamp-system
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/instance: restamp
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: restamp-own}
subjects:
  - {kind: ServiceAccount, name: restamp, namespace: restamp-system}
