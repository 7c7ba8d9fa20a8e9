# The install of webhook-config/, with its certificate from cert-manager.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../webhook-config, issuers.yaml, certificate.yaml]
patches:
  - target: {kind: MutatingWebhookConfiguration}
    patch: |
      - op: add
        path: /metadata/annotations/cert-manager.io~1inject-ca-from
        value: $(RESTAMP_NAMESPACE)/restamp-tls
  - target: {kind: Certificate, name: restamp-tls}
    patch: |
      - {op: replace, path: /spec/dnsNames/0, value: restamp.$(RESTAMP_NAMESPACE).svc}
  - target: {kind: Deployment}
    patch: |
      # Where the chart has it. Overlays patch the flags by position, so it stays there as later ones are added.
      - op: add
        path: /spec/template/spec/containers/0/args/14
        value: --tls-dir=/tls
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts
        value: [{name: tls, mountPath: /tls, readOnly: true}]
      - op: add
        path: /spec/template/spec/volumes
        value: [{name: tls, secret: {secretName: restamp-tls}}]
  # Only restamp's own CA needs this rule.
  - target: {kind: Role}
    patch: |
      - {op: test, path: /rules/2/resourceNames/0, value: restamp-ca}
      - {op: remove, path: /rules/2}
