# One training job on two workers of two GPUs each, for KubeRay 1.6 or newer.
# It needs the GPU image in your registry, and a ReadWriteMany claim `dml-data` with the images.
# Set MLFLOW_TRACKING_URI to your server. docs/scale.md has the steps.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: dml-train
spec:
  entrypoint: >-
    dml train --nets resnet,inception --data /data/images --out /data/runs/first
    --workers 2 --gpus-per-worker 2 --batch-size 256
  runtimeEnvYAML: |
    env_vars:
      MLFLOW_TRACKING_URI: http://mlflow:5000
      RAY_JOB_STOP_WAIT_TIME_S: "60"
  backoffLimit: 2  # a new cluster resumes from the checkpoints in --out
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token  # KubeRay makes a random one and keeps it in a Secret
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          securityContext: &user
            runAsNonRoot: true
            runAsUser: 1000
            fsGroup: 1000
            fsGroupChangePolicy: OnRootMismatch  # else every start visits every image file
          containers:
            - name: ray-head
              image: &image dml:gpu
              resources:
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts: &mounts
                - {name: data, mountPath: /data}
          volumes: &volumes
            - name: data
              persistentVolumeClaim: {claimName: dml-data}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            securityContext: *user
            containers:
              - name: ray-worker
                image: *image
                resources:
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "2"}
                volumeMounts: *mounts
            volumes: *volumes
