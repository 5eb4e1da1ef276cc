# From the repository's root: docker build -f deploy/gpu.Dockerfile -t nlpaudit-gpu .
# CUDA and cuDNN come from pip, so the host needs only NVIDIA's driver, 580 or later, and its
# container toolkit. For --tensorrt, add: --build-arg MORE_PACKAGES="tensorrt-cu13<11"
FROM python:3.11-slim AS build
ARG MORE_PACKAGES=""
RUN python -m venv /opt/audit
COPY deploy/requirements.txt /source/
# The two builds of ONNX Runtime overwrite each other, so the GPU's takes the place of the CPU's.
RUN sed -i 's/^onnxruntime>/onnxruntime-gpu[cuda,cudnn]>/' /source/requirements.txt
RUN /opt/audit/bin/pip install --no-cache-dir -r /source/requirements.txt $MORE_PACKAGES
COPY pyproject.toml README.md LICENSE /source/
COPY auditor /source/auditor
COPY attacks /source/attacks
COPY detectors /source/detectors
COPY watermark /source/watermark
RUN /opt/audit/bin/pip install --no-cache-dir --no-deps /source

FROM python:3.11-slim
COPY --from=build /opt/audit /opt/audit
# No such folder can be made, so the settings come from PostgreSQL into /tmp.
ENV PATH=/opt/audit/bin:$PATH AUDIT_WORKSPACE=/workspace AUDIT_CACHE=/tmp/cache
ENV ORT_DISABLE_TELEMETRY=1 NVIDIA_DRIVER_CAPABILITIES=compute,utility CUDA_CACHE_PATH=/tmp/cuda
# Some Kubernetes services, such as GKE, mount the driver here.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 10001:10001
EXPOSE 8080
ENTRYPOINT ["audit"]
CMD ["serve", "/model", "--host", "0.0.0.0", "--require-defences", "--device", "cuda"]
