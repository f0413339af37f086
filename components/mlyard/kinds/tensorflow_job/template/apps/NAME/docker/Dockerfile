FROM python:3.11-slim-bookworm
# For real GPUs, install tensorflow[and-cuda] instead.
RUN pip install --no-cache-dir tensorflow-cpu==2.22.0
