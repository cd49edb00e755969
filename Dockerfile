FROM python:3.12-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY proxy proxy
COPY toolmend toolmend
COPY recordings recordings
RUN python -m venv /opt/toolmend \
 && /opt/toolmend/bin/pip install --no-cache-dir -c constraints.txt ".[otel,redis]" \
 && /opt/toolmend/bin/pip uninstall --yes pip

FROM python:3.12-slim
COPY --from=build /opt/toolmend /opt/toolmend
ENV PATH=/opt/toolmend/bin:$PATH TOOLMEND_HOST=0.0.0.0 TOOLMEND_PORT=8787
# A folder that toolmend may write to, as with `--record turns`.
RUN install -d -o 65532 -g 65532 /data
WORKDIR /data
USER 65532:65532
EXPOSE 8787
HEALTHCHECK --interval=15s --timeout=3s --start-period=10s \
  CMD ["python", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['TOOLMEND_PORT']), timeout=2); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["toolmend"]
CMD ["serve"]
