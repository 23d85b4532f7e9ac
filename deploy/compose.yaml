# MLflow on PostgreSQL, a Ray head and Ray workers. docs/scale.md shows how to use it.
name: dml

x-dml: &dml
  image: dml
  init: true
  restart: unless-stopped

x-ray: &ray
  <<: *dml
  entrypoint: [ray, start, --block, --disable-usage-stats]
  environment:
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?Set it to a long random string}
    MLFLOW_TRACKING_URI: http://mlflow:5000
  shm_size: 2gb
  volumes:
    - data:/data
    - ${DML_IMAGES:-./images}:/images:ro

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it to a long random string}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 2s
      retries: 30

  mlflow:
    <<: *dml
    entrypoint: [mlflow, server]
    command:
      - --host=0.0.0.0
      - --port=5000
      - --workers=1
      - --backend-store-uri=postgresql+psycopg2://mlflow@postgres:5432/mlflow
      - --artifacts-destination=/data/artifacts
      - --allowed-hosts=mlflow:5000,localhost:5000,127.0.0.1:5000
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?Set it to a long random string}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    volumes:
      - artifacts:/data
    ports:
      - 127.0.0.1:5000:5000
    depends_on:
      postgres: {condition: service_healthy}

  ray-head:
    <<: *ray
    command: [--head, --port=6379, --dashboard-host=0.0.0.0, --num-cpus=0]
    ports:
      - 127.0.0.1:8265:8265

  ray-worker:
    <<: *ray
    command: ["--address=ray-head:6379", "--num-cpus=${DML_WORKER_CPUS:-1}"]
    deploy:
      replicas: ${DML_WORKERS:-2}
    depends_on: [ray-head]

volumes:
  artifacts:
  data:
  database:
