apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: restamp-self-signed
  namespace: restamp-system
spec:
  selfSigned: {}
---
# Renewing a CA does not reissue its leaves. With a long life and one key, the CA that is injected
# always fits the leaf that is served.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: restamp-root
  namespace: restamp-system
spec:
  isCA: true
  commonName: restamp root
  secretName: restamp-root
  duration: 87600h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: restamp-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: restamp-root
  namespace: restamp-system
spec:
  ca: {secretName: restamp-root}
