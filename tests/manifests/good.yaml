# Source: shop/templates/all.yaml
---
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  annotations: &follow
    restamp.dev/auto: "true"
    restamp.dev/sources: secret/tls-*:tls.crt
spec:
  template:
    spec:
      containers:
        - name: web
          readinessProbe: {tcpSocket: {port: 80}}
          envFrom:
            - configMapRef: {name: app}
            - secretRef: {name: noisy}
---
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Secret
    metadata:
      name: noisy
      annotations: {restamp.dev/ignore: "true"}
  - apiVersion: argoproj.io/v1alpha1
    kind: Rollout
    metadata:
      name: api
      annotations:
        <<: &theirs {reloader.stakater.com/auto: "true"}
        restamp.dev/trigger: manual
    spec:
      minReadySeconds: 30
      workloadRef: {apiVersion: apps/v1, kind: Deployment, name: api}
  - apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: api
      annotations: *theirs
    spec:
      template:
        spec:
          containers:
            - name: api
              env:
                - {name: P, valueFrom: {secretKeyRef: {name: db, key: password}}}
