{{- with .Values.prometheus.serviceMonitor }}
{{- if .enabled }}
{{- $it := dict "root" $ "component" "router" "labels" .labels }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "reprise.metadata" $it | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "reprise.selector" $it | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .interval }}
      scheme: {{ ternary "http" "https" (empty $.Values.router.tlsSecret) }}
      {{- with .tlsConfig }}
      tlsConfig: {{ toJson . }}
      {{- end }}
      authorization:
        credentials: { name: {{ include "reprise.secret" $ }}, key: scrape-key }
{{- end }}
{{- end }}
{{- if .Values.prometheus.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "reprise.metadata" (dict "root" . "component" "dashboard" "suffix" "dashboard" "labels" .Values.prometheus.dashboard.labels) | nindent 2 }}
data:
  reprise.json: {{ .Files.Get "dashboard.json" | quote }}
{{- end }}
