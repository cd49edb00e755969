# toolmend beside one engine, which needs no parser flag. Only toolmend's port is published.
#
#   docker compose up                                          vLLM, on a GPU
#   docker compose --profile llamacpp up toolmend llamacpp     llama.cpp
#   docker compose --profile lmdeploy up toolmend lmdeploy     LMDeploy, on a GPU
#   TOOLMEND_STORE=redis://valkey docker compose --profile vllm --profile store up     vLLM and Valkey

x-engine: &engine
  restart: unless-stopped
  environment:
    HF_TOKEN: ${HF_TOKEN:-}
  volumes:
    - models:/root/.cache
  networks:
    default:
      aliases: [engine]

x-gpu: &gpu
  ipc: host
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: all
            capabilities: [gpu]

services:
  toolmend:
    build: .
    image: toolmend
    restart: unless-stopped
    environment:
      TOOLMEND_UPSTREAM: http://engine:8000
      TOOLMEND_API_KEY: ${TOOLMEND_API_KEY:-}
      TOOLMEND_STORE: ${TOOLMEND_STORE:-memory}
      TOOLMEND_MODE: ${TOOLMEND_MODE:-mend}
      TOOLMEND_RECORD: ${TOOLMEND_RECORD:-}
      TOOLMEND_RECORD_ONLY: ${TOOLMEND_RECORD_ONLY:-all}
      TOOLMEND_INSPECT: ${TOOLMEND_INSPECT:-false}
      OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-}
    volumes:
      - data:/data
    networks: [default, store]
    ports:
      - ${PUBLISH_ON:-127.0.0.1:8787}:8787
    # So that `down` stops toolmend first, and open streams can still finish and be stored.
    depends_on:
      vllm: &if-chosen {condition: service_started, required: false}
      llamacpp: *if-chosen
      lmdeploy: *if-chosen
      valkey: *if-chosen
    # Longer than --drain-timeout, so that open streams can finish.
    stop_grace_period: 130s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  vllm:
    <<: [*engine, *gpu]
    # The empty name is the profile that is active when none is given.
    profiles: ["", vllm]
    image: vllm/vllm-openai:${VLLM_TAG:-v0.32.0}
    # The longest window that fits the GPU. The model's own 40,960 tokens do not fit 16 GB.
    command: ${MODEL:-Qwen/Qwen3-4B} --max-model-len ${MAX_MODEL_LEN:-auto} --port 8000 ${ENGINE_FLAGS:-}

  llamacpp:
    <<: *engine
    profiles: [llamacpp]
    image: ghcr.io/ggml-org/llama.cpp:${LLAMACPP_TAG:-server-b9282}
    command: -hf ${MODEL:-Qwen/Qwen3-4B-GGUF} --jinja --host 0.0.0.0 --port 8000 ${ENGINE_FLAGS:-}
    healthcheck:
      test: ["CMD", "curl", "-f", "http://127.0.0.1:8000/health"]

  lmdeploy:
    <<: [*engine, *gpu]
    profiles: [lmdeploy]
    image: openmmlab/lmdeploy:${LMDEPLOY_TAG:-v0.18.0-cu12.8}
    command: lmdeploy serve api_server ${MODEL:-Qwen/Qwen3-4B} --server-port 8000 ${ENGINE_FLAGS:-}

  # Stored responses then outlast a restart of toolmend. Only toolmend can reach it, and it writes nothing to disk.
  valkey:
    profiles: [store]
    image: valkey/valkey:${VALKEY_TAG:-9.1.0}
    restart: unless-stopped
    command: [valkey-server, --save, "", --maxmemory, 512mb, --maxmemory-policy, volatile-ttl]
    networks: [store]

networks:
  store:
    internal: true

volumes:
  data:
  models:
