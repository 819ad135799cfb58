{{- $router := .Values.router }}
{{- $it := dict "root" . "component" "router" "suffix" "router" "settings" $router }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty $router.tlsSecret) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "reprise.metadata" $it | nindent 2 }}
spec:
  replicas: {{ $router.replicas }}
  # A router is ready only once a worker is.
  progressDeadlineSeconds: 3600
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels:
      {{- include "reprise.selector" $it | nindent 6 }}
  template:
    {{- include "reprise.pod" $it | nindent 4 }}
      terminationGracePeriodSeconds: {{ add $router.drainDelaySeconds $router.drainSeconds 15 }}
      containers:
        - name: router
          image: {{ include "reprise.image" . | quote }}
          {{- include "reprise.container" . | nindent 10 }}
          command: [reprise, router]
          args: {{ toJson $router.args }}
          env:
            - { name: REPRISE_HOST, value: 0.0.0.0 }
            - { name: REPRISE_PORT, value: "8080" }
            - { name: REPRISE_ADMIN_KEY_FILE, value: /secrets/reprise/admin-key }
            - { name: REPRISE_SCRAPE_KEY_FILE, value: /secrets/reprise/scrape-key }
            - { name: REPRISE_DRAIN_DELAY, value: "{{ $router.drainDelaySeconds }}" }
            - { name: REPRISE_DRAIN_TIMEOUT, value: "{{ $router.drainSeconds }}" }
            {{- if $router.tlsSecret }}
            - { name: REPRISE_TLS_CERT_FILE, value: /secrets/tls/tls.crt }
            - { name: REPRISE_TLS_KEY_FILE, value: /secrets/tls/tls.key }
            {{- end }}
            {{- include "reprise.env" . | nindent 12 }}
            {{- range $router.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - { name: http, containerPort: 8080 }
          startupProbe:
            httpGet: { path: /health/live, port: http, scheme: {{ $scheme }} }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /health/live, port: http, scheme: {{ $scheme }} }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /health, port: http, scheme: {{ $scheme }} }
            periodSeconds: 2
            timeoutSeconds: 2
          resources: {{ toJson $router.resources }}
          volumeMounts:
            {{- include "reprise.mounts" . | nindent 12 }}
            {{- if $router.tlsSecret }}
            - { name: tls, mountPath: /secrets/tls, readOnly: true }
            {{- end }}
      volumes:
        {{- include "reprise.volumes" (dict "root" . "keys" (list "admin-key" "scrape-key" "cluster-secret")) | nindent 8 }}
        {{- with $router.tlsSecret }}
        - name: tls
          secret: { secretName: {{ . }} }
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "reprise.metadata" (omit $it "suffix") | nindent 2 }}
  annotations: {{ toJson $router.service.annotations }}
spec:
  type: {{ $router.service.type }}
  selector:
    {{- include "reprise.selector" $it | nindent 4 }}
  ports:
    - { name: http, port: {{ $router.service.port }}, targetPort: http, appProtocol: {{ lower $scheme }} }
---
{{ include "reprise.disruptionBudget" $it }}
