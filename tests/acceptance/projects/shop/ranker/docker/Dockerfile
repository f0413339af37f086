FROM python:3.11-slim-bookworm AS base
ENV PYTHONPATH=/opt/site

FROM base AS packages
COPY ranker/requirements.txt /tmp/
RUN pip install --no-cache-dir --no-compile --target /opt/site -r /tmp/requirements.txt \
    && rm -rf /opt/site/tensorflow/include /opt/site/clang

FROM base AS training
COPY --from=packages /opt/site /opt/site
USER 1000
ENV HOME=/tmp

FROM base AS broken-on-purpose
RUN false
