apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: restamp
  namespace: restamp-system
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/instance: restamp
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: restamp
      app.kubernetes.io/instance: restamp
---
apiVersion: v1
kind: Service
metadata:
  name: restamp
  namespace: restamp-system
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/instance: restamp
spec:
  selector:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/instance: restamp
  ports:
    - {name: metrics, port: 9090, targetPort: metrics}
    - {name: admission, port: 443, targetPort: admission}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: restamp
  namespace: restamp-system
  labels:
    app.kubernetes.io/name: restamp
    app.kubernetes.io/instance: restamp
  annotations:
    restamp.dev/enabled: "false"
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: restamp
      app.kubernetes.io/instance: restamp
  template:
    metadata:
      labels:
        app.kubernetes.io/name: restamp
        app.kubernetes.io/instance: restamp
        app.kubernetes.io/version: "0.2.0"
    spec:
      serviceAccountName: restamp
      # They would add RESTAMP_* variables of their own.
      enableServiceLinks: false
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: restamp
              app.kubernetes.io/instance: restamp
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: restamp
              app.kubernetes.io/instance: restamp
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: restamp
          image: restamp:0.2.0
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --metrics-listen=:9090
            - --log-format=text
            - --log-level=info
            - --settle=5s
            - --default-trigger=rollout
            - --min-interval=0s
            - --during-rollout=supersede
            - --storm-brake=true
            - --max-concurrent-rollouts=0
            - --admission-listen=:10250
            - --shutdown-delay=5s
            - --pin-secrets=false
            - --snapshot-grace=10m
            - --bake=5m
            - --on-failure=undo
            - --stage-pause=1m
            - --stage-copies=true
          env:
            - name: RESTAMP_SYSTEM_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          ports:
            - {name: metrics, containerPort: 9090}
            - {name: admission, containerPort: 10250}
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            limits:
              memory: 192Mi
            requests:
              cpu: 10m
              memory: 48Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
