#   docker build -t kvsift .
#   docker run -p 127.0.0.1:8080:8080 -v kvsift:/data kvsift serve -hf USER/REPO --kv-memory 1GiB --cache-dir caches
# To reach it by a name other than localhost, add --api-key KEY or --allow-origin http://NAME:8080.
FROM mambaorg/micromamba:2 AS build
USER root
RUN apt-get update && apt-get install -y --no-install-recommends make ca-certificates
WORKDIR /src
COPY Makefile ./
COPY env env
COPY cmake/llama cmake/llama
COPY src/base/old_runtime.cc src/base/
COPY tools/fetch_llama.py tools/
# Such as -DGGML_VULKAN=ON.
ARG LLAMA_FLAGS
ENV PORTABLE=1
RUN make toolchain
COPY . .
RUN make install PREFIX=/opt/kvsift

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates pandoc poppler-utils \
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
