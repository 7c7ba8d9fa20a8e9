apiVersion: v1
kind: Namespace
metadata:
  name: restamp-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
