# From the repository's root: docker build -f deploy/Dockerfile -t nlpaudit .
FROM python:3.11-slim AS build
RUN python -m venv /opt/audit
COPY deploy/requirements.txt /source/
# OpenVINO runs an export in bf16, and speeds up static-int8 on a CPU with bf16 instructions.
RUN /opt/audit/bin/pip install --no-cache-dir -r /source/requirements.txt "openvino>=2026.5,<2027"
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
ENV ORT_DISABLE_TELEMETRY=1 OPENVINO_TELEMETRY_OPTOUT=1
USER 10001:10001
EXPOSE 8080
ENTRYPOINT ["audit"]
CMD ["serve", "/model", "--host", "0.0.0.0", "--require-defences"]
