FROM python:3.11-slim-bookworm
RUN pip install --no-cache-dir aiohttp==3.14.5 onnxruntime==1.32.0 "tokenizers>=0.21,<1" "huggingface_hub>=1"

# The model goes in at build time, so that pods need no way out.
RUN hf download Xenova/all-MiniLM-L6-v2 onnx/model.onnx tokenizer.json --local-dir /model \
    && rm -rf /model/.cache /root/.cache && chmod -R a+rX /model

# ONNX Runtime would otherwise report to its makers.
ENV ORT_DISABLE_TELEMETRY=1
COPY server.py /
USER 65532
CMD ["python", "-u", "/server.py"]
