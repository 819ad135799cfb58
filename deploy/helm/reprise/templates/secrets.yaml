{{- /* Both are read back on upgrade. They outlast an uninstall, as etcd's volumes do. */}}
{{- if not .Values.existingSecret }}
{{- $held := (lookup "v1" "Secret" .Release.Namespace (include "reprise.secret" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "reprise.metadata" (dict "root" . "component" "secrets") | nindent 2 }}
  annotations: { helm.sh/resource-policy: keep }
data:
  {{- range list "admin-key" "scrape-key" "cluster-secret" }}
  {{ . }}: {{ get $held . | default (randAlphaNum 48 | b64enc) }}
  {{- end }}
{{- end }}
{{- if not (or .Values.etcd.endpoints .Values.etcd.tlsSecret) }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "reprise.metadata" (dict "root" . "component" "etcd" "suffix" "etcd") | nindent 2 }}
  annotations: { helm.sh/resource-policy: keep }
data:
  {{- with (lookup "v1" "Secret" .Release.Namespace (include "reprise.etcdSecret" .)).data }}
  {{- toYaml . | nindent 2 }}
  {{- else }}
  {{- $authority := genCA "reprise etcd authority" 3650 }}
  {{- $issued := genSignedCert "reprise" nil (splitList " " (include "reprise.etcdHosts" .) | toJson | fromJsonArray) 3650 $authority }}
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $issued.Cert }}
  tls.key: {{ b64enc $issued.Key }}
  {{- end }}
{{- end }}
