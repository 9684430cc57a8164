# Serves on all of the machine's GPUs. Needs NVIDIA's container toolkit.
#
#   docker compose -f deploy/compose.yaml -f deploy/compose.gpu.yaml up -d --build
services:
  tensord:
    image: tensord
    build: {target: cuda}
    environment:
      # With `auto`, a missing driver would leave it serving on the CPU.
      TENSORD_DEVICES: cuda
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
