FROM python:3.11-slim-bookworm
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        amazon-ecr-credential-helper buildah git git-lfs gnupg openssh-client tini uidmap \
    && rm -rf /var/lib/apt/lists/*
# Rootless Buildah maps an image's users to this range. A clone on a mounted folder may be any user's.
RUN useradd --uid 65532 --create-home mlyard \
    && echo mlyard:100000:65536 | tee /etc/subuid > /etc/subgid \
    && install --directory --owner mlyard /home/mlyard/.local /home/mlyard/.local/share \
    && git config --system safe.directory '*'
COPY requirements.txt /tmp/
RUN pip install --no-cache-dir --no-deps --requirement /tmp/requirements.txt && pip check
COPY cache /opt/mlyard
COPY mlyard /app/mlyard
ENV PYTHONPATH=/app PYTHONUNBUFFERED=1 OPENBLAS_NUM_THREADS=1 MLYARD_CACHE=/opt/mlyard
RUN python -m compileall -q /app \
    && python -c "from mlyard.tools import catalog, tool; tool.install_all(catalog.FOR_THE_ENGINE)" \
    && chmod 777 /opt/mlyard
USER 65532
