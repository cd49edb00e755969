apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: toolmend
  annotations:
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-body-size: 64m
spec:
  ingressClassName: nginx
  rules:
    - host: llm.example.com
      http:
        paths:
          # Only the API: metrics, probes and the inspector stay inside the cluster.
          - path: /v1
            pathType: Prefix
            backend:
              service:
                name: toolmend
                port:
                  name: http
          - path: /api
            pathType: Prefix
            backend:
              service:
                name: toolmend
                port:
                  name: http
