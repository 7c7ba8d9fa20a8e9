{{- $name := include "restamp.name" . }}
{{- if .Values.metrics.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "restamp.metadata" (list . $name .Values.metrics.labels) }}
spec:
  selector:
    matchLabels:
      {{- include "restamp.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
{{- end }}
{{- if .Values.metrics.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "restamp.metadata" (list . $name .Values.metrics.labels) }}
spec:
  {{- $selector := .Values.metrics.alertSelector | default (printf "namespace=%q" (include "restamp.namespace" .)) }}
  {{- $rules := .Files.Get "files/alerts.yaml" | fromYaml }}
  {{- range (first $rules.groups).rules }}
  {{- $_ := set . "expr" (replace `namespace="restamp-system"` $selector .expr) }}
  {{- end }}
  {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- if .Values.metrics.dashboard }}
---
apiVersion: v1
kind: ConfigMap
{{ include "restamp.metadata" (list . (printf "%s-dashboard" $name) (dict "grafana_dashboard" "1") .Values.metrics.labels) }}
data:
  restamp.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
