FROM python:3.14-slim AS build
# Optional parts, such as `kafka` or `kafka,mcp`.
ARG EXTRAS=""
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY processor processor
RUN python3 -m venv /opt/driftprint \
 && /opt/driftprint/bin/pip install --quiet --no-cache-dir --constraint constraints.txt ".${EXTRAS:+[$EXTRAS]}" \
 && /opt/driftprint/bin/pip uninstall --quiet --yes pip \
 && find /opt/driftprint -type d -name tests -prune -exec rm -r {} +

FROM python:3.14-slim
COPY --from=build /opt/driftprint /opt/driftprint
RUN install --directory --owner 65532 --group 65532 /data

# Beyond loopback, `serve` refuses to start until it has tokens, mutual TLS or leave to trust the network.
ENV PATH=/opt/driftprint/bin:$PATH \
    DRIFTPRINT_DATA_DIR=/data \
    DRIFTPRINT_GRPC=0.0.0.0:4317 \
    DRIFTPRINT_HTTP=0.0.0.0:4318 \
    DRIFTPRINT_WEB=0.0.0.0:9464
USER 65532:65532
VOLUME /data
EXPOSE 4317 4318 9464

HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
  CMD ["python3", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1:9464'); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["driftprint"]
CMD ["serve"]
