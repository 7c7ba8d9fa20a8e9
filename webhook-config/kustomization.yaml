# The chart's default install. Point the image at yours with `kustomize edit set image restamp=…`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, rbac.yaml, policy.yaml, deployment.yaml, registration.yaml]
