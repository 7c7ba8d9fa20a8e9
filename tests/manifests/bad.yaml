apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  annotations:
    restamp.dev/auto: true
    restamp.dev/setle: 5s
    restamp.dev/window: weekends
    reloader.stakater.com/search: "True"
    reloader.stakatar.com/auto: "true"
spec:
  template:
    metadata:
      annotations:
        restamp.dev/config-hash: 00112233445566778899aabbccddeeff
    spec: {containers: []}
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: api}
spec:
  workloadRef: {apiVersion: apps/v1, kind: Deployment, name: gone}
---
apiVersion: v1
kind: Namespace
metadata: {name: shop, annotations: {restamp.dev/freeze: ture}}
---
apiVersion: apps/v1
kind: deployment
metadata: {name: worker, annotations: {restamp.dev/auto: "true"}}
