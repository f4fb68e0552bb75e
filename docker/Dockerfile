# Build from the repository's root: docker build --file docker/Dockerfile --tag willbuy .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY willbuy willbuy
RUN python -m venv /opt/willbuy \
    && /opt/willbuy/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim
RUN useradd --create-home --uid 1000 willbuy && install --directory --owner willbuy /data
COPY --from=build /opt/willbuy /opt/willbuy
# Compiled kernels go on the volume, so that only the first container waits for them.
ENV PATH=/opt/willbuy/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    WILLBUY_HOME=/data/home \
    NUMBA_CACHE_DIR=/data/kernels
USER 1000
WORKDIR /data
VOLUME /data
ENTRYPOINT ["willbuy"]
CMD ["--help"]
