#   docker build -t kvsift .
#   docker run -p 127.0.0.1:8080:8080 -v kvsift:/data kvsift serve -hf USER/REPO --kv-memory 1GiB --cache-dir caches
# To reach it by a name other than localhost, add --api-key KEY or --allow-origin http://NAME:8080.
#
# For NVIDIA's cards, build with --build-arg BACKEND=cuda, and run with --gpus all.
ARG BACKEND=cpu
ARG CUDA_VERSION=12.9.1

FROM mambaorg/micromamba:2 AS cpu-build
# Such as -DGGML_VULKAN=ON.
ARG LLAMA_FLAGS
ENV LLAMA_FLAGS=$LLAMA_FLAGS

FROM nvidia/cuda:${CUDA_VERSION}-devel-ubuntu24.04 AS cuda-build
COPY --from=cpu-build /bin/micromamba /usr/local/bin/
ARG LLAMA_FLAGS
ENV LLAMA_FLAGS="-DGGML_CUDA=ON $LLAMA_FLAGS"

FROM ${BACKEND}-build AS build
USER root
RUN apt-get update && apt-get install -y --no-install-recommends make ca-certificates python3
WORKDIR /src
COPY Makefile ./
COPY env env
COPY cmake/llama cmake/llama
COPY src/base/old_runtime.cc src/base/
COPY tools/fetch_llama.py tools/
ENV PORTABLE=1
RUN make toolchain
COPY . .
# The distributions' pandoc is too old for XLSX and PPTX, and conda-forge's is one static file.
RUN make install build/converters/.ready PREFIX=/opt/kvsift \
    && cp build/converters/bin/pandoc /opt/kvsift/bin/

FROM debian:bookworm-slim AS cpu-base
FROM nvidia/cuda:${CUDA_VERSION}-runtime-ubuntu24.04 AS cuda-base

FROM ${BACKEND}-base
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates poppler-data poppler-utils \
    && rm -r /var/lib/apt/lists
COPY --from=build /opt/kvsift /usr/local
RUN useradd --create-home --home-dir /data kvsift
USER kvsift
WORKDIR /data
# A published port does not reach the container's loopback.
ENV LLAMA_ARG_HOST=0.0.0.0
EXPOSE 8080
ENTRYPOINT ["kvsift"]
CMD ["--help"]
