apiVersion: v1
kind: Service
metadata:
  name: toolmend
spec:
  ports:
    - name: http
      port: 80
      targetPort: http
