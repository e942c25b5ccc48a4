# Laid over the launcher's defaults for each card's pod. The first container is the daemon's.
metadata:
  annotations:
    # A move costs an agent the command that it was running.
    cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
spec:
  containers:
    - name: agent
      resources:
        requests: {cpu: 500m, memory: 1Gi, ephemeral-storage: 2Gi}
        limits: {memory: 4Gi}
