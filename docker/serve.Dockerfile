# `nersys serve` on the light install, with neither torch nor Ray. From the top of the checkout:
#     docker build -f docker/serve.Dockerfile -t nersys-serve .
#     docker run -p 127.0.0.1:8000:8000 -v "$PWD/runs/first/model:/model:ro" nersys-serve
FROM python:3.14-slim

WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY requirements requirements
COPY nersys nersys
COPY tune_spaces tune_spaces
RUN pip install --no-cache-dir --no-deps -r requirements/serve.txt

WORKDIR /
USER nobody
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/health')"]
# A container's loopback is its own, so `docker run -p` decides who can reach the server.
ENTRYPOINT ["nersys", "serve", "/model", "--host", "0.0.0.0"]
