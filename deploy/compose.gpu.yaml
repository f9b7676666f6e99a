# Gives cobuy a GPU. The host needs NVIDIA's driver and container toolkit.
services:
  cobuy:
    environment:
      COBUY_DEVICE: cuda  # training fails, instead of using the CPU, if the GPU is unusable
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
