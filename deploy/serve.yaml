# Three replicas of `dml serve` behind one Service, on CPUs.
# It needs the image in your registry, and the claim `dml-data` with a model. docs/scale.md has the steps.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dml-serve
spec:
  replicas: 3
  selector:
    matchLabels: &labels
      app: dml-serve
  template:
    metadata:
      labels: *labels
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
      containers:
        - name: serve
          image: dml
          args: [serve, /data/runs/first/model.onnx, --host, 0.0.0.0, --port, "8000"]
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /health, port: http}
          resources:
            limits: {cpu: "1", memory: 2Gi}
          securityContext:
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: data, mountPath: /data, readOnly: true}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: dml-data, readOnly: true}
---
apiVersion: v1
kind: Service
metadata:
  name: dml-serve
spec:
  selector:
    app: dml-serve
  ports:
    - {port: 80, targetPort: http}
