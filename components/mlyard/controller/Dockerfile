FROM python:3.11-slim-bookworm
COPY requirements.txt /tmp/
RUN pip install --no-cache-dir --no-deps --requirement /tmp/requirements.txt && pip check
COPY mlyard /app/mlyard
ENV PYTHONPATH=/app PYTHONUNBUFFERED=1 OPENBLAS_NUM_THREADS=1
USER 65532
