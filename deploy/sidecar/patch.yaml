# Adds toolmend to an engine's own pod. Set the image, the engine's port, and the name of its Deployment:
#
#   kubectl patch deployment engine --patch-file deploy/sidecar/patch.yaml
#
# Then point the engine's Service at the port named toolmend. The pod keeps its terminationGracePeriodSeconds, which
# should be at least 140 for toolmend to drain.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: engine
spec:
  template:
    spec:
      # `kubectl logs` takes the first container. If the engine's has another name, put that before toolmend's.
      $setElementOrder/containers: [{name: engine}, {name: vllm}, {name: sglang}, {name: server}, {name: toolmend}]
      containers:
        - name: toolmend
          image: toolmend:0.3.0
          ports:
            - name: toolmend
              containerPort: 8787
          env:
            - {name: TOOLMEND_UPSTREAM, value: "http://127.0.0.1:8000"}
            - {name: TOOLMEND_PORT, value: "8787"}
            - {name: TOOLMEND_SIDECAR, value: "true"}
            - {name: TOOLMEND_LOG_FORMAT, value: json}
            - {name: TOOLMEND_DRAIN_DELAY, value: "10"}
          livenessProbe:
            httpGet: {path: /healthz, port: toolmend}
            initialDelaySeconds: 10
            timeoutSeconds: 5
          # The engine's container has a probe of its own, and the pod is ready when both are.
          readinessProbe:
            httpGet: {path: /readyz/self, port: toolmend}
            periodSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
