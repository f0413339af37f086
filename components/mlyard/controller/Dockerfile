FROM python:3.11-slim-bookworm
COPY requirements.txt /tmp/
RUN pip install --no-cache-dir --requirement /tmp/requirements.txt
COPY mlyard /app/mlyard
# kopf asks for the user's name, and this one has no entry in /etc/passwd.
ENV PYTHONPATH=/app PYTHONUNBUFFERED=1 USER=mlyard OPENBLAS_NUM_THREADS=1
USER 65532
