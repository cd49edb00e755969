apiVersion: v1
kind: Service
metadata:
  name: toolmend
spec:
  selector:
    app.kubernetes.io/name: toolmend
  ports:
    - name: http
      port: 80
      targetPort: http
