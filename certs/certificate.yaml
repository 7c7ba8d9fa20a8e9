apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: restamp-tls
  namespace: restamp-system
spec:
  secretName: restamp-tls
  dnsNames: [restamp.restamp-system.svc]
  duration: 2160h
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {kind: Issuer, name: restamp-root}
