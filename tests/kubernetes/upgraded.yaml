# Changes every pod, and turns on what watches them.
poolDefaults:
  drainSeconds: 20
  autoscaling: { enabled: true }
router:
  tlsSecret: reprise-etcd
etcd:
  podAnnotations: { changed: "yes" }
prometheus:
  url: http://prometheus.monitoring:9090
  serviceMonitor: { enabled: true }
  dashboard: { enabled: true }
