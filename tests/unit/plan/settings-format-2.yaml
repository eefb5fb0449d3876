format: 2
container:
  resources:
    requests:
      cpu: 10m
