{{- $names := list }}
{{- range $given := .Values.pools }}
{{- if has $given.name $names }}{{ fail (printf "two pools are named %s" $given.name) }}{{ end }}
{{- $names = append $names $given.name }}
{{- /* Key by key: a deep merge would mix two kinds of volume, and lose a 0. */}}
{{- $pool := deepCopy $.Values.poolDefaults }}
{{- range $key, $value := $given }}{{ $_ := set $pool $key $value }}{{ end }}
{{- $scaling := mergeOverwrite (deepCopy $.Values.poolDefaults.autoscaling) $pool.autoscaling }}
{{- $it := dict "root" $ "component" "worker" "pool" $pool.name "settings" $pool }}
{{- $name := printf "%s-%s" (include "reprise.name" $) $pool.name }}
{{- $resources := dict "cpu" $pool.cpus "memory" $pool.memory }}
{{- if $pool.gpus }}{{ $_ := set $resources "nvidia.com/gpu" $pool.gpus }}{{ end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "reprise.metadata" $it | nindent 2 }}
spec:
  {{- if not $scaling.enabled }}
  replicas: {{ $pool.replicas }}
  {{- end }}
  progressDeadlineSeconds: 3600
  # Routers must have met the new worker before an old one leaves.
  minReadySeconds: 3
  strategy:
    rollingUpdate: { maxSurge: {{ $pool.maxSurge }}, maxUnavailable: {{ $pool.maxUnavailable }} }
  selector:
    matchLabels:
      {{- include "reprise.selector" $it | nindent 6 }}
  template:
    {{- include "reprise.pod" $it | nindent 4 }}
      # After the drain, handing the cache over and leaving take up to 26 s.
      terminationGracePeriodSeconds: {{ add $pool.drainSeconds 35 }}
      containers:
        - name: worker
          image: "{{ include "reprise.image" $ }}{{ if $pool.gpus }}-cuda{{ end }}"
          {{- include "reprise.container" $ | nindent 10 }}
          command: [reprise, worker]
          args: {{ toJson $pool.args }}
          env:
            - { name: POD_IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
            - { name: REPRISE_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: REPRISE_LISTEN, value: "0.0.0.0:7000" }
            - { name: REPRISE_ADVERTISE, value: "$(POD_IP):7000" }
            - { name: REPRISE_MODEL, value: {{ quote $pool.model }} }
            # Named, so that a missing GPU stops the start and is not replaced by the CPU.
            - { name: REPRISE_DEVICE, value: {{ ternary "cpu" (printf "cuda:%s" (until (int $pool.gpus) | join ",")) (empty $pool.gpus) | quote }} }
            # Threads are pinned only if kubelet has confined the pod to that many, which makes them its own.
            - { name: REPRISE_RESERVED_CPUS, value: "{{ $pool.cpus }}" }
            - { name: REPRISE_DRAIN_TIMEOUT, value: "{{ $pool.drainSeconds }}" }
            - { name: HF_HOME, value: /models }
            {{- if $pool.cacheVolume }}
            - { name: REPRISE_CACHE_DIR, value: /cache }
            - { name: REPRISE_CACHE_DIR_SIZE, value: {{ quote $pool.cacheSize }} }
            {{- end }}
            {{- include "reprise.env" $ | nindent 12 }}
            {{- range $pool.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - { name: grpc, containerPort: 7000 }
          # Liveness passes while the model downloads and loads, so that may take as long as it needs.
          startupProbe:
            grpc: { port: 7000, service: liveness }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            grpc: { port: 7000, service: liveness }
            timeoutSeconds: 5
          readinessProbe:
            grpc: { port: 7000 }
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            requests: {{ toJson $resources }}
            limits: {{ toJson $resources }}
          volumeMounts:
            {{- include "reprise.mounts" $ | nindent 12 }}
            - { name: models, mountPath: /models }
            {{- if $pool.cacheVolume }}
            - { name: cache, mountPath: /cache }
            {{- end }}
      volumes:
        {{- include "reprise.volumes" (dict "root" $ "keys" (list "cluster-secret")) | nindent 8 }}
        {{- /* Helm merges `poolDefaults` with the chart's own, so an emptyDir gives way to any other source. */}}
        - {{ omit $pool.modelVolume "emptyDir" | default $pool.modelVolume | merge (dict "name" "models") | toJson }}
        {{- with $pool.cacheVolume }}
        - {{ merge (dict "name" "cache") . | toJson }}
        {{- end }}
---
{{ include "reprise.disruptionBudget" $it }}
{{- if $scaling.enabled }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "reprise.metadata" $it | nindent 2 }}
spec:
  scaleTargetRef: { name: {{ $name }} }
  minReplicaCount: {{ max 1 $pool.replicas }}
  maxReplicaCount: {{ $scaling.maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # An empty queue does not say how many workers are spare, so they leave one by one.
        scaleDown:
          stabilizationWindowSeconds: 600
          policies: [{ type: Pods, value: 1, periodSeconds: 300 }]
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ required "autoscaling needs prometheus.url" $.Values.prometheus.url | quote }}
        threshold: "{{ $scaling.waitingPerWorker }}"
        query: >-
          sum(max by (address, replica) (reprise_replica_waiting_requests{namespace="{{ $.Release.Namespace }}", worker=~"{{ $name }}-[^-]+-[^-]+"}))
{{- end }}
{{- end }}
