# One image for Ray's nodes and the MLflow server. From the repository's root:
#   docker build --file infra/Dockerfile --tag cytoray:0.1.0 .
FROM python:3.14-slim

# g++ is for torch.compile, wget for KubeRay's probes, and ssh and rsync for a VM cluster's head to set up its workers.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

# The dependencies are a layer of their own, which a change to the source does not rebuild.
WORKDIR /opt/cytoray
COPY pyproject.toml infra/requirements.txt ./
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
        > dependencies.txt \
    && pip install --no-cache-dir --requirement dependencies.txt --requirement requirements.txt

COPY README.md LICENSE infra/mlflow-auth.ini ./
COPY platform platform
COPY search_spaces search_spaces
RUN chmod -R a+rX . && pip install --no-cache-dir --no-deps . && useradd --create-home --uid 1000 cytoray

USER 1000:1000
WORKDIR /home/cytoray
# Without this file, a head asks the cloud's metadata address who hosts it. A volume takes its folder's owner.
RUN echo '{}' > ray_bootstrap_config.yaml && mkdir .cache
ENV HOME=/home/cytoray \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    HF_HUB_DISABLE_TELEMETRY=1

CMD ["cytoray", "--help"]
