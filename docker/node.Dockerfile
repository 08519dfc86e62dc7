# A node of a Ray cluster, head or worker, with or without a GPU. From the top of the checkout:
#     docker build -f docker/node.Dockerfile -t REGISTRY/nersys-node .
# torch's wheels bring CUDA 13, so the host needs NVIDIA's driver 580 or later.
FROM rayproject/ray:2.61.0-py314-gpu

WORKDIR /home/ray/nersys
COPY --chown=ray pyproject.toml constraints.txt README.md ./
COPY --chown=ray nersys nersys
COPY --chown=ray tune_spaces tune_spaces
COPY --chown=ray jobs jobs

# The two builds of ONNX Runtime share one folder, so the CPU build has to go first.
RUN pip install --no-cache-dir --constraint constraints.txt . \
    && pip uninstall --yes onnxruntime \
    && pip install --no-cache-dir --constraint constraints.txt onnxruntime-gpu
