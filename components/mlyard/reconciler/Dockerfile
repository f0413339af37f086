FROM python:3.11-slim-bookworm
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        amazon-ecr-credential-helper buildah git git-lfs gnupg libcap2-bin openssh-client tini uidmap \
    && rm -rf /var/lib/apt/lists/*
# Rootless Buildah maps an image's users to this range. As setuid programs, its two helpers would need CAP_SYS_ADMIN.
RUN useradd --uid 65532 --create-home mlyard \
    && install --directory --owner mlyard /home/mlyard/.local /home/mlyard/.local/share \
    && echo mlyard:100000:65536 | tee /etc/subuid > /etc/subgid \
    && chmod u-s /usr/bin/newuidmap /usr/bin/newgidmap \
    && setcap cap_setuid+ep /usr/bin/newuidmap cap_setgid+ep /usr/bin/newgidmap
# A mounted repository may be any user's. crane asks the helper for a login, which has none but for ECR.
RUN git config --system safe.directory '*' \
    && mkdir /etc/crane && echo '{"credsStore": "ecr-login"}' > /etc/crane/config.json
COPY requirements.txt /tmp/
RUN pip install --no-cache-dir --no-deps --requirement /tmp/requirements.txt && pip check
COPY cache /opt/mlyard
COPY mlyard /app/mlyard
ENV PYTHONPATH=/app PYTHONUNBUFFERED=1 OPENBLAS_NUM_THREADS=1 MLYARD_CACHE=/opt/mlyard DOCKER_CONFIG=/etc/crane
RUN python -m compileall -q /app \
    && python -c "from mlyard.tools import catalog, tool; tool.install_all(catalog.FOR_THE_ENGINE)" \
    && chmod 777 /opt/mlyard
USER 65532
