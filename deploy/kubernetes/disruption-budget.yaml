apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: toolmend
spec:
  maxUnavailable: 1
  # Or pods that are not ready would block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: toolmend
