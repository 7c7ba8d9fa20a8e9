{{- if eq (include "restamp.mode" .) "cert-manager" }}
{{- if not .Values.certificate.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "restamp.metadata" (list . "restamp-self-signed") }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "restamp.metadata" (list . "restamp-root") }}
spec:
  isCA: true
  commonName: restamp root
  secretName: restamp-root
  duration: 87600h
  {{- /* cert-manager reissues no certificate when its CA is renewed, so a new key would break TLS until the next one. */}}
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: restamp-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "restamp.metadata" (list . "restamp-root") }}
spec:
  ca: {secretName: restamp-root}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "restamp.metadata" (list . "restamp-tls") }}
spec:
  secretName: restamp-tls
  {{- $host := include "restamp.host" . | default (printf "restamp.%s.svc" (include "restamp.namespace" .)) }}
  {{ regexMatch "^[0-9.]+$|:" $host | ternary "ipAddresses" "dnsNames" }}: [{{ quote $host }}]
  duration: 2160h
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {{ .Values.certificate.issuerRef | default (dict "kind" "Issuer" "name" "restamp-root") | toJson }}
{{- end }}
