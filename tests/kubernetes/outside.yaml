# What cannot run here, and is only shown to the API server.
existingSecret: mine
etcd:
  endpoints: ["https://etcd.example:2379"]
  tlsSecret: my-etcd
poolDefaults:
  modelVolume: { persistentVolumeClaim: { claimName: models } }
pools:
  - { name: large, model: org/large, gpus: 2, replicas: 1, tolerations: [{ key: nvidia.com/gpu, operator: Exists }] }
  - { name: small, model: "org/small:Q4_K_M", env: [{ name: HF_HUB_OFFLINE, value: "1" }] }
  - { name: idle, model: org/idle, replicas: 0 }
ingress: { host: llm.example, className: nginx, tlsSecret: site }
networkPolicy:
  clients: [{ namespaceSelector: { matchLabels: { team: blue } } }]
