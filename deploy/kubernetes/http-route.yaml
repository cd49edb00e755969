apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: toolmend
spec:
  parentRefs:
    - name: gateway
  hostnames: [llm.example.com]
  rules:
    # Only the API: metrics, probes and the inspector stay inside the cluster.
    - matches:
        - path: {type: PathPrefix, value: /v1}
        - path: {type: PathPrefix, value: /api}
      # No limit. Envoy's default would end a stream after 15 s.
      timeouts: {request: 0s}
      backendRefs:
        - {name: toolmend, port: 80}
