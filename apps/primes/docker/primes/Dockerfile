FROM python:3.11-slim-bookworm
COPY primes.py /
ENTRYPOINT ["python", "-u", "/primes.py"]
