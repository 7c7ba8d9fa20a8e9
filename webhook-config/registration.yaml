apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: restamp
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/instance: restamp
  annotations:
    admissions.enforcer/disabled: "true"
webhooks:
  - name: stamp.restamp.dev
    admissionReviewVersions: [v1]
    clientConfig:
      # No path: restamp writes a secret one, by which it tells the API server from other callers.
      service: {namespace: restamp-system, name: restamp, port: 443}
      # No caBundle: restamp or cert-manager writes it, and a GitOps tool then has nothing to undo.
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values:
          - kube-system
          - restamp-system
    # With Ignore, a write goes through when there is no answer, and the controller catches up.
    failurePolicy: Ignore
    timeoutSeconds: 3
    # It creates the snapshots that it pins.
    sideEffects: NoneOnDryRun
    matchPolicy: Equivalent
    # A later webhook may add to the template, or drop the stamp.
    reinvocationPolicy: IfNeeded
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [podtemplates]
        operations: [CREATE, UPDATE]
        scope: Namespaced
      - apiGroups: ["apps.openshift.io"]
        apiVersions: [v1]
        resources: [deploymentconfigs]
        operations: [CREATE, UPDATE]
        scope: Namespaced
      - apiGroups: ["apps"]
        apiVersions: [v1]
        resources: [deployments, statefulsets, daemonsets, replicasets]
        operations: [CREATE, UPDATE]
        scope: Namespaced
      - apiGroups: ["argoproj.io"]
        apiVersions: [v1alpha1]
        resources: [rollouts]
        operations: [CREATE, UPDATE]
        scope: Namespaced
      - apiGroups: ["batch"]
        apiVersions: [v1]
        resources: [cronjobs, jobs]
        operations: [CREATE, UPDATE]
        scope: Namespaced
    matchConditions:
      # ReplicaSets and scheduled Jobs carry copies of their owner's annotations.
      - name: not-owned
        expression: >-
          !(request.resource.resource in ['replicasets', 'jobs']) ||
          !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false))
      # The old object counts too: a replace drops the marks that the webhook must put back.
      - name: annotated-for-restamp
        expression: >-
          [object, oldObject].exists(o, o != null &&
          [o, o.?spec.?template.orValue(o), o.?template.orValue(o), o.?spec.?jobTemplate.?spec.?template.orValue(o)]
          .exists(part, part.?metadata.?annotations.orValue({}).exists(key,
          key.startsWith('restamp.dev/') ||
          key.contains('reloader.stakater.com/') || key.startsWith('wave.pusher.com/'))))
  - name: pin.restamp.dev
    admissionReviewVersions: [v1]
    clientConfig:
      # No path: restamp writes a secret one, by which it tells the API server from other callers.
      service: {namespace: restamp-system, name: restamp, port: 443}
      # No caBundle: restamp or cert-manager writes it, and a GitOps tool then has nothing to undo.
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values:
          - kube-system
          - restamp-system
    # With Ignore, a pod that gets no answer reads the sources themselves.
    failurePolicy: Ignore
    timeoutSeconds: 3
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
  # Where a Namespace makes pin the default, a new workload needs its pins though it has no annotation.
  - name: namespace.restamp.dev
    admissionReviewVersions: [v1]
    clientConfig:
      # No path: restamp writes a secret one, by which it tells the API server from other callers.
      service: {namespace: restamp-system, name: restamp, port: 443}
      # No caBundle: restamp or cert-manager writes it, and a GitOps tool then has nothing to undo.
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values:
          - kube-system
          - restamp-system
        - key: restamp.dev/pin
          operator: Exists
    # With Ignore, a write goes through when there is no answer, and the controller catches up.
    failurePolicy: Ignore
    timeoutSeconds: 3
    # It creates the snapshots that it pins.
    sideEffects: NoneOnDryRun
    matchPolicy: Equivalent
    # A later webhook may add to the template, or drop the stamp.
    reinvocationPolicy: IfNeeded
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [podtemplates]
        operations: [CREATE]
        scope: Namespaced
      - apiGroups: ["apps.openshift.io"]
        apiVersions: [v1]
        resources: [deploymentconfigs]
        operations: [CREATE]
        scope: Namespaced
      - apiGroups: ["apps"]
        apiVersions: [v1]
        resources: [deployments, statefulsets, daemonsets, replicasets]
        operations: [CREATE]
        scope: Namespaced
      - apiGroups: ["argoproj.io"]
        apiVersions: [v1alpha1]
        resources: [rollouts]
        operations: [CREATE]
        scope: Namespaced
      - apiGroups: ["batch"]
        apiVersions: [v1]
        resources: [cronjobs, jobs]
        operations: [CREATE]
        scope: Namespaced
    matchConditions:
      # ReplicaSets and scheduled Jobs carry copies of their owner's annotations.
      - name: not-owned
        expression: >-
          !(request.resource.resource in ['replicasets', 'jobs']) ||
          !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false))
  # A Rollout may be waiting for a new workload with no annotation, and with no pods of its own, to pin it.
  - name: target.restamp.dev
    admissionReviewVersions: [v1]
    clientConfig:
      # No path: restamp writes a secret one, by which it tells the API server from other callers.
      service: {namespace: restamp-system, name: restamp, port: 443}
      # No caBundle: restamp or cert-manager writes it, and a GitOps tool then has nothing to undo.
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values:
          - kube-system
          - restamp-system
    # With Ignore, a write goes through when there is no answer, and the controller catches up.
    failurePolicy: Ignore
    timeoutSeconds: 3
    # It creates the snapshots that it pins.
    sideEffects: NoneOnDryRun
    matchPolicy: Equivalent
    # A later webhook may add to the template, or drop the stamp.
    reinvocationPolicy: IfNeeded
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [podtemplates]
        operations: [CREATE]
        scope: Namespaced
      - apiGroups: ["apps.openshift.io"]
        apiVersions: [v1]
        resources: [deploymentconfigs]
        operations: [CREATE]
        scope: Namespaced
      - apiGroups: ["apps"]
        apiVersions: [v1]
        resources: [deployments, statefulsets, daemonsets, replicasets]
        operations: [CREATE]
        scope: Namespaced
      - apiGroups: ["argoproj.io"]
        apiVersions: [v1alpha1]
        resources: [rollouts]
        operations: [CREATE]
        scope: Namespaced
      - apiGroups: ["batch"]
        apiVersions: [v1]
        resources: [cronjobs, jobs]
        operations: [CREATE]
        scope: Namespaced
    matchConditions:
      # ReplicaSets and scheduled Jobs carry copies of their owner's annotations.
      - name: not-owned
        expression: >-
          !(request.resource.resource in ['replicasets', 'jobs']) ||
          !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false))
      - name: may-be-a-workload-ref
        expression: >-
          request.resource.resource in ['deployments', 'replicasets', 'podtemplates'] &&
          (object.?spec.?replicas.orValue(0) == 0 || object.?spec.?paused.orValue(false))
      - name: not-annotated-for-restamp
        expression: >-
          ![object, oldObject].exists(o, o != null &&
          [o, o.?spec.?template.orValue(o), o.?template.orValue(o), o.?spec.?jobTemplate.?spec.?template.orValue(o)]
          .exists(part, part.?metadata.?annotations.orValue({}).exists(key,
          key.startsWith('restamp.dev/') ||
          key.contains('reloader.stakater.com/') || key.startsWith('wave.pusher.com/'))))
