# The default target serves on NVIDIA GPUs, and on the CPU if it is given none. The target `cpu`
# has no CUDA. `./dev image` builds and checks both; docs/deploy.md says how to run them.

# Debian or Ubuntu. Compilers, libraries and CUDA are pinned apart from it.
ARG BUILD_IMAGE=debian:12-slim
# Any x86-64 image with glibc 2.28 or newer. Nothing is run in it during the build.
ARG RUNTIME_IMAGE=debian:12-slim

FROM ${BUILD_IMAGE} AS tools
# Debian drops a version as soon as it has a newer one, so a pin would soon break the build.
# hadolint ignore=DL3008
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates curl \
 && rm -rf /var/lib/apt/lists/* \
 && mkdir /empty
WORKDIR /src
COPY dev environment.yml ./
COPY scripts/environment.sh scripts/
RUN ./dev exec true
ENV CCACHE_DIR=/var/cache/ccache

FROM tools AS toolkit
COPY scripts/cuda-requirements.txt scripts/cuda-toolkit.sh scripts/
RUN ./dev exec scripts/cuda-toolkit.sh /usr/local/cuda /cuda-runtime

# The two builds share every object but CUDA's through the cache.
FROM tools AS build-cpu
ARG CMAKE_BUILD_PARALLEL_LEVEL
COPY . .
RUN --mount=type=cache,id=tensord-ccache,target=/var/cache/ccache \
    ./dev install cpu /installed && rm -r build-package

FROM toolkit AS build-cuda
ARG CMAKE_BUILD_PARALLEL_LEVEL
COPY . .
RUN --mount=type=cache,id=tensord-ccache,target=/var/cache/ccache \
    ./dev install cuda /installed && rm -r build-package

FROM ${RUNTIME_IMAGE} AS runtime
LABEL org.opencontainers.image.title="tensord" \
      org.opencontainers.image.description="A gRPC server for tensor operations"
# For `tensorctl --tls`, and for a collector of traces behind TLS.
COPY --from=tools /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=tools /usr/share/doc/ca-certificates/copyright /usr/share/doc/ca-certificates/
COPY --from=tools /empty /models
COPY --from=tools --chown=65532:65532 /empty /data
ENV TENSORD_LISTEN=0.0.0.0:50051 \
    TENSORD_METRICS_LISTEN=0.0.0.0:9464
EXPOSE 50051 9464
USER 65532:65532
# Models may take long to load. The first success ends the start period.
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m \
  CMD ["/usr/local/bin/tensorctl", "health", "--timeout", "4s"]
ENTRYPOINT ["/usr/local/bin/tensord"]

FROM runtime AS cpu
COPY --from=build-cpu /installed /usr/local

FROM runtime AS cuda
COPY --from=toolkit /cuda-runtime /usr/local
COPY --from=build-cuda /installed /usr/local
# NVIDIA_VISIBLE_DEVICES stays unset, or a container that asked for no GPU could get them all.
# Some clusters mount the driver at /usr/local/nvidia.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    NVIDIA_REQUIRE_CUDA="cuda>=13.0" \
    LD_LIBRARY_PATH=/usr/local/cuda/lib64:/usr/local/nvidia/lib64
