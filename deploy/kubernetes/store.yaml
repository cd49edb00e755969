# The store of responses that the replicas share. It keeps nothing on disk, so its restart forgets every conversation.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: response-store
spec:
  replicas: 1
  # Two pods at once would each hold a part of the responses.
  strategy: {type: Recreate}
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: response-store
  template:
    metadata:
      labels: *labels
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: valkey
          image: valkey/valkey:9.1.0
          command: [valkey-server]
          args: [--requirepass, $(STORE_PASSWORD), --save, "", --maxmemory, 512mb, --maxmemory-policy, volatile-ttl]
          env:
            - name: STORE_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: toolmend
                  key: store-password
          ports:
            - name: valkey
              containerPort: 6379
          readinessProbe:
            tcpSocket: {port: valkey}
          resources:
            requests: {cpu: 100m, memory: 768Mi}
            limits: {memory: 768Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
apiVersion: v1
kind: Service
metadata:
  name: response-store
spec:
  selector:
    app.kubernetes.io/name: response-store
  ports:
    - name: valkey
      port: 6379
      targetPort: valkey
