# A whole cluster on one machine. `make compose-up` writes random secrets to infra/.env and starts it.
name: cytoray

x-image: &image
  image: cytoray:0.1.0
  pull_policy: never
  init: true

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: cytoray
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?run make infra/.env}

x-s3-client: &s3-client
  <<: *s3-keys
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-ray-node: &ray-node
  <<: *s3-client
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?run make infra/.env}

services:
  head:
    <<: *image
    # It has no CPUs to give, so that training never starves it.
    command: ray start --head --block --port=6379 --dashboard-host=0.0.0.0 --num-cpus=0
    environment:
      <<: *ray-node
      MLFLOW_TRACKING_URI: http://mlflow:5000
      MLFLOW_TRACKING_USERNAME: admin
      MLFLOW_TRACKING_PASSWORD: ${MLFLOW_PASSWORD:?run make infra/.env}
      HF_HUB_OFFLINE: ${HF_HUB_OFFLINE:-0}
    ports: ["127.0.0.1:8265:8265"]
    volumes: ["downloads:/home/cytoray/.cache"]
    shm_size: 2gb
    restart: unless-stopped
    healthcheck:
      test: [CMD, ray, health-check, --address=127.0.0.1:6379]
      start_period: 2m
    depends_on:
      mlflow: {condition: service_healthy}

  worker:
    <<: *image
    command: ray start --block --address=head:6379 --num-cpus=${WORKER_CPUS:-2}
    environment: *ray-node
    shm_size: 4gb
    restart: unless-stopped
    deploy:
      replicas: ${WORKERS:-2}
    depends_on:
      head: {condition: service_healthy}

  mlflow:
    <<: *image
    command: >-
      mlflow server --app-name=basic-auth --host=0.0.0.0 --port=5000 --workers=2
      --allowed-hosts=mlflow:5000,localhost:5000,127.0.0.1:5000
      --backend-store-uri=postgresql+psycopg:///mlflow --artifacts-destination=s3://mlflow
    environment:
      <<: *s3-client
      PGHOST: postgres
      PGUSER: mlflow
      PGPASSWORD: ${POSTGRES_PASSWORD:?run make infra/.env}
      MLFLOW_AUTH_CONFIG_PATH: /opt/cytoray/mlflow-auth.ini
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_PASSWORD:?run make infra/.env}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SECRET:?run make infra/.env}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["127.0.0.1:5000:5000"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:5000/health"]
      start_period: 2m
    depends_on:
      postgres: {condition: service_healthy}
      buckets: {condition: service_completed_successfully}

  postgres:
    image: postgres:18
    user: postgres
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make infra/.env}
    volumes: ["postgres:/var/lib/postgresql"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      start_period: 1m

  s3:
    image: chrislusf/seaweedfs:4.18
    user: seaweed
    entrypoint: weed
    # SeaweedFS's other servers ask for no key, so only S3 listens beyond the container's loopback.
    command: >-
      server -dir=/data -ip=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=0
      -s3 -s3.ip.bind=0.0.0.0 -s3.port=8333 -s3.port.iceberg=0 -s3.iam=false
    environment:
      <<: *s3-keys
      WEED_JWT_FILER_SIGNING_KEY: ${S3_SIGNING_KEY:?run make infra/.env}
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, wget, -q, -O, "-", "http://127.0.0.1:8333/healthz"]
      start_period: 1m

  buckets:
    <<: *image
    command:
      - python
      - -c
      - |
        import s3fs
        store = s3fs.S3FileSystem()
        for bucket in {"cytoray", "mlflow"} - set(store.ls("")):
            store.mkdir(bucket)
    environment: *s3-client
    depends_on:
      s3: {condition: service_healthy}

volumes:
  downloads:
  postgres:
  s3:
