apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - deployment.yaml
  - service.yaml
  - ingress.yaml
  - autoscaler.yaml
  - disruption-budget.yaml

labels:
  - pairs:
      app.kubernetes.io/name: toolmend
    includeSelectors: true

# Set newName to where you pushed the image.
images:
  - name: toolmend
    newTag: 0.1.0

configMapGenerator:
  - name: toolmend
    literals:
      - TOOLMEND_UPSTREAM=http://engine:8000
      - TOOLMEND_LOG_FORMAT=json
      # Requests are still taken while the ingress learns that the pod is leaving.
      - TOOLMEND_DRAIN_DELAY=10
      - TOOLMEND_DRAIN_TIMEOUT=300
