{{- if .Values.networkPolicy.enabled }}
{{- $peers := dict }}
{{- range list "router" "worker" "etcd" }}
{{- $labels := include "reprise.selector" (dict "root" $ "component" .) | fromYaml }}
{{- $_ := set $peers . (dict "podSelector" (dict "matchLabels" $labels)) }}
{{- end }}
{{- $members := list $peers.router $peers.worker }}
{{- $callers := dict
  "router" (dict "8080" .Values.networkPolicy.clients)
  "worker" (dict "7000" $members)
  "etcd" (dict "2379" $members "2380" (list $peers.etcd)) }}
{{- range $component, $ports := omit $callers (ternary "" "etcd" (empty .Values.etcd.endpoints)) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "reprise.metadata" (dict "root" $ "component" $component "suffix" $component) | nindent 2 }}
spec:
  podSelector: {{ toJson (get $peers $component).podSelector }}
  policyTypes: [Ingress]
  ingress:
    {{- range $port, $from := $ports }}
    - ports: [{ port: {{ $port }} }]
      {{- with $from }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
{{- with .Values.ingress }}
{{- if .host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "reprise.metadata" (dict "root" $ "component" "router") | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .tlsSecret }}
  tls:
    - { hosts: [{{ quote .host }}], secretName: {{ quote .tlsSecret }} }
  {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "reprise.name" $ }}
                port: { name: http }
{{- end }}
{{- end }}
