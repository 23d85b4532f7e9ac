# Gives the Ray workers of compose.yaml this machine's GPUs:
#
#   docker compose -f deploy/compose.yaml -f deploy/compose.gpu.yaml up -d
#
# One container takes all the GPUs, since replicas would each be given the same one.
services:
  ray-worker:
    image: dml:gpu
    command: ["--address=ray-head:6379"]
    deploy:
      replicas: 1
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
