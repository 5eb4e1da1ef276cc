# From the repository's root: docker build -f deploy/Dockerfile -t nlpaudit .
FROM python:3.11-slim AS build
RUN python -m venv /opt/audit
COPY deploy/requirements.txt /source/
RUN /opt/audit/bin/pip install --no-cache-dir -r /source/requirements.txt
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
USER 10001:10001
EXPOSE 8080
ENTRYPOINT ["audit"]
CMD ["serve", "/model", "--host", "0.0.0.0", "--require-defences"]
