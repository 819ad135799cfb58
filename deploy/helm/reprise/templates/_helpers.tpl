{{/* Short enough that a pool's pods keep their whole names. */}}
{{- define "reprise.name" -}}
{{- ternary .Release.Name (printf "%s-reprise" .Release.Name) (contains "reprise" .Release.Name) | trunc 30 | trimSuffix "-" -}}
{{- end }}

{{- define "reprise.secret" -}}
{{- .Values.existingSecret | default (include "reprise.name" .) -}}
{{- end }}

{{/* Empty for an outside etcd without TLS. */}}
{{- define "reprise.etcdSecret" -}}
{{- .Values.etcd.tlsSecret | default (ternary (printf "%s-etcd" (include "reprise.name" .)) "" (empty .Values.etcd.endpoints)) -}}
{{- end }}

{{/* The host names of the chart's own etcd, with spaces between them. */}}
{{- define "reprise.etcdHosts" -}}
{{- $name := printf "%s-etcd" (include "reprise.name" .) -}}
{{- range $member := until 3 }}{{ if $member }} {{ end }}{{ $name }}-{{ $member }}.{{ $name }}.{{ $.Release.Namespace }}.svc{{ end -}}
{{- end }}

{{/* The next four take a dict of `root`, `component`, for workers `pool`, and for pods their `settings`. */}}
{{- define "reprise.selector" -}}
app.kubernetes.io/name: reprise
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .component }}
{{- with .pool }}
reprise/pool: {{ . | quote }}
{{- end }}
{{- end }}

{{- define "reprise.metadata" -}}
name: {{ include "reprise.name" .root }}{{ with .pool | default .suffix }}-{{ . }}{{ end }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "reprise.selector" . | nindent 2 }}
  {{- with .labels }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{- define "reprise.pod" -}}
metadata:
  labels:
    {{- include "reprise.selector" . | nindent 4 }}
  annotations: {{ toJson .settings.podAnnotations }}
spec:
  # A Service called reprise would otherwise set REPRISE_* variables.
  enableServiceLinks: false
  automountServiceAccountToken: false
  imagePullSecrets: {{ toJson .root.Values.image.pullSecrets }}
  nodeSelector: {{ toJson .settings.nodeSelector }}
  tolerations: {{ toJson .settings.tolerations }}
  affinity: {{ toJson .settings.affinity }}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          {{- include "reprise.selector" . | nindent 10 }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: { type: RuntimeDefault }
{{- end }}

{{- define "reprise.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "reprise.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "reprise.selector" . | nindent 6 }}
{{- end }}

{{- define "reprise.container" -}}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}

{{- define "reprise.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* What routers and workers both need to join the cluster. */}}
{{- define "reprise.env" -}}
{{- $own := list }}
{{- range splitList " " (include "reprise.etcdHosts" .) }}{{ $own = append $own (printf "https://%s:2379" .) }}{{ end -}}
- { name: REPRISE_ETCD, value: {{ .Values.etcd.endpoints | default $own | join "," | quote }} }
- { name: REPRISE_CLUSTER_SECRET_FILE, value: /secrets/reprise/cluster-secret }
- { name: REPRISE_LOG_FORMAT, value: json }
{{- if include "reprise.etcdSecret" . }}
- { name: REPRISE_ETCD_CA_FILE, value: /secrets/etcd/ca.crt }
- { name: REPRISE_ETCD_CERT_FILE, value: /secrets/etcd/tls.crt }
- { name: REPRISE_ETCD_KEY_FILE, value: /secrets/etcd/tls.key }
{{- end }}
{{- range .Values.env }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "reprise.mounts" -}}
- { name: secrets, mountPath: /secrets/reprise, readOnly: true }
{{- if include "reprise.etcdSecret" . }}
- { name: etcd-tls, mountPath: /secrets/etcd, readOnly: true }
{{- end }}
{{- end }}

{{/* Takes a dict of `root`, and the `keys` of the Secret that the pod may see. */}}
{{- define "reprise.volumes" -}}
- name: secrets
  secret:
    secretName: {{ include "reprise.secret" .root }}
    items:
      {{- range .keys }}
      - { key: {{ . }}, path: {{ . }} }
      {{- end }}
{{- with include "reprise.etcdSecret" .root }}
- name: etcd-tls
  secret: { secretName: {{ . }} }
{{- end }}
{{- end }}
