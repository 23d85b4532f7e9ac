# docker build -t dml .                                 on CPUs
# docker build -t dml:gpu --build-arg EXTRAS=gpu .      with CUDA's libraries; run with --gpus all
ARG BASE_IMAGE=python:3.11-slim
FROM ${BASE_IMAGE}

ARG EXTRAS=""
ENV PATH=/opt/venv/bin:$PATH

# The dependencies come first, so that a change to the code does not install them again.
# pip compiles bytecode, without which a Ray worker takes a minute longer to start.
COPY requirements.txt requirements-gpu.txt /opt/src/
RUN python3 -m venv /opt/venv && pip install --no-cache-dir -r /opt/src/requirements.txt
RUN case ",$EXTRAS," in *,gpu,*) pip install --no-cache-dir -r /opt/src/requirements-gpu.txt ;; esac
COPY pyproject.toml README.md /opt/src/
COPY dml /opt/src/dml
RUN pip install --no-cache-dir -c /opt/src/requirements.txt "/opt/src[postgres${EXTRAS:+,$EXTRAS}]"
COPY pipelines /opt/pipelines

# The default pretrained weights lie outside the volume, so that a run needs no network.
ARG WEIGHTS=1
ENV DML_WEIGHTS=/opt/weights
RUN if [ "$WEIGHTS" = 1 ]; then \
        HF_HOME=/tmp/hub HF_HUB_CACHE=$DML_WEIGHTS dml cache --download \
        && chmod -R a+rX $DML_WEIGHTS && rm -rf /tmp/hub; \
    fi

# Without ray_bootstrap_config.yaml, a Ray head asks cloud metadata services where it runs.
RUN useradd --create-home --uid 1000 dml \
    && echo '{}' >/home/dml/ray_bootstrap_config.yaml \
    && install -d -o dml -g dml /data
# GKE mounts NVIDIA's driver in /usr/local/nvidia, and other runtimes go by the NVIDIA_ variable.
ENV HOME=/home/dml \
    PATH=$PATH:/usr/local/nvidia/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    DML_CACHE=/data/.cache \
    HF_HOME=/data/.cache/huggingface \
    MLFLOW_DISABLE_TELEMETRY=true \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/

USER 1000:1000
WORKDIR /data
VOLUME /data
EXPOSE 5000 8000
ENTRYPOINT ["dml"]
CMD ["--help"]
