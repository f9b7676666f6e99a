# Build from the repository's root: docker build -f deploy/Dockerfile -t cobuy .
# torch's wheels carry CUDA, so the one image trains on a GPU if it is given one (--gpus all) and on the CPU if not.

FROM python:3.14-slim-trixie AS build
ARG EXTRAS=registry
ENV PIP_NO_CACHE_DIR=1 PATH=/opt/cobuy/bin:$PATH
WORKDIR /source
RUN python -m venv /opt/cobuy
# The dependencies come first and alone, so that a change of source does not download them again.
COPY LICENSE pyproject.toml ./
RUN touch README.md && mkdir cobuy index models streams && pip install ".[${EXTRAS}]" && pip uninstall --yes cobuy
COPY . .
RUN pip install --no-deps .

FROM python:3.14-slim-trixie
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/cache/cobuy cobuy \
    && install --directory --owner cobuy --group cobuy /data /var/cache/cobuy
COPY --from=build /opt/cobuy /opt/cobuy
# GKE mounts the NVIDIA driver under /usr/local/nvidia and does not add it to the linker cache.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
# On an address other than loopback, cobuy requires COBUY_READ_TOKEN and COBUY_WRITE_TOKEN.
ENV PATH=/opt/cobuy/bin:$PATH \
    COBUY_DATA=/data \
    COBUY_HOST=0.0.0.0 \
    NUMBA_CACHE_DIR=/var/cache/cobuy/numba
USER 10001:10001
WORKDIR /data
VOLUME ["/data", "/var/cache/cobuy"]
EXPOSE 8700
HEALTHCHECK --interval=15s --timeout=5s --start-period=10m \
    CMD ["python", "-c", "import os, urllib.request as r; r.urlopen(f\"http://127.0.0.1:{os.getenv('COBUY_PORT', 8700)}/healthz\")"]
ENTRYPOINT ["cobuy"]
CMD ["run"]
