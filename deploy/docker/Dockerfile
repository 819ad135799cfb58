# From the repository's root:
#   docker build -f deploy/docker/Dockerfile --target cpu -t reprise:0.1.0 .
#   docker build -f deploy/docker/Dockerfile --target cuda -t reprise:0.1.0-cuda .

FROM docker.io/library/rust:1.100-bookworm AS source
WORKDIR /source
COPY . .

FROM source AS build-cpu
RUN cargo build --locked --release --bin reprise

# Building needs nothing from CUDA: its libraries are loaded at run time.
FROM source AS build-cuda
RUN cargo build --locked --release --bin reprise --features cuda

FROM docker.io/nvidia/cuda:13.0.1-runtime-ubuntu24.04 AS cuda
RUN install -d -o 65532 -g 65532 /models /cache /state
COPY --from=build-cuda /source/target/release/reprise /usr/local/bin/
USER 65532:65532
# Compiled kernels are kept beside the models.
ENV HF_HOME=/models XDG_CACHE_HOME=/models
ENTRYPOINT ["reprise"]

FROM docker.io/library/debian:bookworm-slim AS cpu
RUN install -d -o 65532 -g 65532 /models /cache /state
COPY --from=source /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build-cpu /source/target/release/reprise /usr/local/bin/
USER 65532:65532
ENV HF_HOME=/models
ENTRYPOINT ["reprise"]
