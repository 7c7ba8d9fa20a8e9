# The chart's default install. Point the image at yours with `kustomize edit set image restamp=…`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, rbac.yaml, policy.yaml, deployment.yaml, registration.yaml]

# The rest makes an overlay's `namespace:` reach the places where the name is only part of a field. Kustomize warns
# that vars are deprecated, but replacements run before an overlay does, and would leave the old name in the policy.
vars:
  - name: RESTAMP_NAMESPACE
    objref: {apiVersion: v1, kind: Service, name: restamp}
    fieldref: {fieldPath: metadata.namespace}
configurations: [var-references.yaml]
patches:
  - target: {kind: ValidatingWebhookConfiguration}
    patch: |
      - {op: test, path: /webhooks/0/matchConditions/0/name, value: by-restamp}
      - op: replace
        path: /webhooks/0/matchConditions/0/expression
        value: request.userInfo.username == 'system:serviceaccount:$(RESTAMP_NAMESPACE):restamp'
  - target: {kind: MutatingWebhookConfiguration}
    patch: |
      - {op: replace, path: /webhooks/0/namespaceSelector/matchExpressions/0/values/1, value: $(RESTAMP_NAMESPACE)}
      - {op: replace, path: /webhooks/1/namespaceSelector/matchExpressions/0/values/1, value: $(RESTAMP_NAMESPACE)}
      - {op: replace, path: /webhooks/2/namespaceSelector/matchExpressions/0/values/1, value: $(RESTAMP_NAMESPACE)}
      - {op: replace, path: /webhooks/3/namespaceSelector/matchExpressions/0/values/1, value: $(RESTAMP_NAMESPACE)}
