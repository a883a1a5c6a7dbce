# One image for the server and for Ray's head and workers. From the repository's root:
#   docker build -f deploy/Dockerfile -t aqml:0.1.0 .
FROM python:3.14-slim

RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint /source/constraints.txt uv \
    && uv pip install --system --no-cache --compile-bytecode --torch-backend cpu \
        --constraint /source/constraints.txt '/source[server,ibm]' --group /source/pyproject.toml:image \
    && pip uninstall --yes uv

# Without ray_bootstrap_config.yaml, Ray asks the metadata addresses of three clouds where it runs.
RUN useradd --uid 10001 --create-home aqml \
    && echo '{}' > /home/aqml/ray_bootstrap_config.yaml \
    && install -d -o aqml -g aqml -m 700 /data

ENV HOME=/home/aqml \
    NUMBA_CACHE_DIR=/tmp/numba \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=none \
    RAY_worker_niceness=0
USER 10001:10001
WORKDIR /data
EXPOSE 50051
CMD ["aqml", "serve", "--help"]
