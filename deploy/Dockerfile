# From the repository's root: docker build -f deploy/Dockerfile -t driftline:0.1.0 .
FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml README.md deploy/constraints.txt ./
COPY models models
COPY schemas schemas
COPY pipeline pipeline
RUN python -m venv --without-pip /opt/driftline \
 && pip --python /opt/driftline/bin/python install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim
COPY --from=build /opt/driftline /opt/driftline
COPY deploy/compile-kernels.sh deploy/entrypoint.sh /opt/driftline/

# The kernels are compiled for this CPU model, not for the build machine's, so that they load on any node.
ARG CPU=generic
ENV PATH=/opt/driftline/bin:$PATH \
    HOME=/tmp \
    NUMBA_CPU_NAME=$CPU \
    NUMBA_CPU_FEATURES="" \
    OPENBLAS_NUM_THREADS=1 \
    DRIFTLINE_HOST=0.0.0.0 \
    DRIFTLINE_METRICS_HOST=0.0.0.0
RUN sh /opt/driftline/compile-kernels.sh
# A new volume of Docker's takes the owner and the mode of the folder that it covers.
RUN install -d -o 10001 -g 10001 -m 700 /var/lib/driftline

USER 10001:10001
EXPOSE 8000 8080
ENTRYPOINT ["sh", "/opt/driftline/entrypoint.sh"]
CMD ["serve"]
