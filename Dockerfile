# docs/server.md shows how to run it.
FROM mambaorg/micromamba:2 AS build
USER root
RUN apt-get update && apt-get install -y --no-install-recommends make
WORKDIR /opt/kvsift
COPY Makefile ./
COPY env env
RUN make build/env/.ready
COPY . .
RUN make && rm -r build/env/lib/gcc && find build/env/lib -name '*.a' -delete

FROM debian:bookworm-slim
# The program finds its libraries where it was built, and so do libcurl its certificates and libedit its terminals.
COPY --from=build /opt/kvsift/build/env/lib /opt/kvsift/build/env/lib
COPY --from=build /opt/kvsift/build/env/ssl /opt/kvsift/build/env/ssl
COPY --from=build /opt/kvsift/build/env/share/terminfo /opt/kvsift/build/env/share/terminfo
COPY --from=build /opt/kvsift/build/kvsift /usr/local/bin/kvsift
RUN useradd --create-home --home-dir /data kvsift
USER kvsift
WORKDIR /data
# A published port does not reach the container's loopback.
ENV LLAMA_ARG_HOST=0.0.0.0
EXPOSE 8080
ENTRYPOINT ["kvsift"]
CMD ["--help"]
