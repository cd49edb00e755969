apiVersion: apps/v1
kind: Deployment
metadata:
  name: toolmend
spec:
  # No replicas here: the autoscaler owns that number.
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: toolmend
  template:
    metadata:
      labels: *labels
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8787"
    spec:
      # Otherwise the Service named toolmend sets TOOLMEND_PORT=tcp://…
      enableServiceLinks: false
      automountServiceAccountToken: false
      # Longer than the drain's delay and timeout together.
      terminationGracePeriodSeconds: 320
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      volumes:
        - name: config
          configMap: {name: toolmend}
        # For `record` in toolmend.toml. It is larger than --record-limit, since a full volume evicts the pod.
        - name: turns
          emptyDir: {sizeLimit: 512Mi}
      containers:
        - name: toolmend
          image: toolmend
          ports:
            - name: http
              containerPort: 8787
          env:
            - name: TOOLMEND_CONFIG
              value: /etc/toolmend/toolmend.toml
            - name: TOOLMEND_API_KEY
              valueFrom:
                secretKeyRef:
                  name: toolmend
                  key: api-key
            - name: TOOLMEND_UPSTREAM_API_KEY
              valueFrom:
                secretKeyRef:
                  name: toolmend
                  key: upstream-api-key
                  optional: true
            - name: STORE_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: toolmend
                  key: store-password
            - name: TOOLMEND_STORE
              value: redis://:$(STORE_PASSWORD)@response-store:6379
          volumeMounts:
            - {name: config, mountPath: /etc/toolmend, readOnly: true}
            - {name: turns, mountPath: /var/lib/toolmend}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          # Not /readyz: an engine's restart would take every pod out, and clients would get the ingress's error page.
          readinessProbe:
            httpGet: {path: /readyz/self, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          # One process uses one core at most. A CPU limit would only add pauses between tokens.
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
