apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - deployment.yaml
  - service.yaml
  - store.yaml
  # Keep the one of these two that your cluster has.
  - ingress.yaml
  - http-route.yaml
  - autoscaler.yaml
  - disruption-budget.yaml

# Not in selectors, where the store's pod would then pass for a toolmend.
labels:
  - pairs:
      app.kubernetes.io/name: toolmend

# Set newName to where you pushed the image.
images:
  - name: toolmend
    newTag: 0.3.0

# The ConfigMap's name ends in a hash of the file, so a change rolls the pods.
configMapGenerator:
  - name: toolmend
    files:
      - toolmend.toml
