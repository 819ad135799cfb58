{{- if not .Values.etcd.endpoints }}
{{- $etcd := .Values.etcd }}
{{- $it := dict "root" . "component" "etcd" "suffix" "etcd" "settings" $etcd }}
{{- $name := printf "%s-etcd" (include "reprise.name" .) }}
{{- $host := printf "$(ETCD_NAME).%s.%s.svc" $name .Release.Namespace }}
{{- $members := list }}
{{- range splitList " " (include "reprise.etcdHosts" .) }}
{{- $members = append $members (printf "%s=https://%s:2380" (splitList "." . | first) .) }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "reprise.metadata" $it | nindent 2 }}
spec:
  replicas: 3
  serviceName: {{ $name }}
  # No member is ready until two are up.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "reprise.selector" $it | nindent 6 }}
  template:
    {{- include "reprise.pod" $it | nindent 4 }}
      containers:
        - name: etcd
          image: {{ quote $etcd.image }}
          {{- include "reprise.container" . | nindent 10 }}
          command: [etcd]
          env:
            - { name: ETCD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: ETCD_DATA_DIR, value: /data/etcd }
            - { name: ETCD_INITIAL_CLUSTER, value: {{ join "," $members | quote }} }
            - { name: ETCD_INITIAL_CLUSTER_TOKEN, value: {{ $name }} }
            - { name: ETCD_LISTEN_CLIENT_URLS, value: "https://0.0.0.0:2379" }
            - { name: ETCD_LISTEN_PEER_URLS, value: "https://0.0.0.0:2380" }
            - { name: ETCD_LISTEN_METRICS_URLS, value: "http://0.0.0.0:2381" }
            - { name: ETCD_ADVERTISE_CLIENT_URLS, value: "https://{{ $host }}:2379" }
            - { name: ETCD_INITIAL_ADVERTISE_PEER_URLS, value: "https://{{ $host }}:2380" }
            # Usage and shares of limits are rewritten all day, and their history would fill the store.
            - { name: ETCD_AUTO_COMPACTION_MODE, value: periodic }
            - { name: ETCD_AUTO_COMPACTION_RETENTION, value: 10m }
            {{- range list "ETCD" "ETCD_PEER" }}
            - { name: {{ . }}_CLIENT_CERT_AUTH, value: "true" }
            - { name: {{ . }}_TRUSTED_CA_FILE, value: /secrets/etcd/ca.crt }
            - { name: {{ . }}_CERT_FILE, value: /secrets/etcd/tls.crt }
            - { name: {{ . }}_KEY_FILE, value: /secrets/etcd/tls.key }
            {{- end }}
          ports:
            - { name: client, containerPort: 2379 }
            - { name: peer, containerPort: 2380 }
            - { name: health, containerPort: 2381 }
          readinessProbe:
            httpGet: { path: /health, port: health }
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson $etcd.resources }}
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: etcd-tls, mountPath: /secrets/etcd, readOnly: true }
      volumes:
        - name: etcd-tls
          secret: { secretName: {{ include "reprise.etcdSecret" . }} }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $etcd.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ quote $etcd.storage }} }
---
apiVersion: v1
kind: Service
metadata:
  {{- include "reprise.metadata" $it | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "reprise.selector" $it | nindent 4 }}
  ports:
    - { name: client, port: 2379 }
    - { name: peer, port: 2380 }
---
{{ include "reprise.disruptionBudget" $it }}
{{- end }}
