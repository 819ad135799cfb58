# The defaults, with a model that needs no download.
pools:
  - name: tiny
    model: /models/llama
    args: [--threads, "1", --cache-ram, "64"]
    modelVolume: { persistentVolumeClaim: { claimName: models } }
    cacheVolume: { emptyDir: {} }
