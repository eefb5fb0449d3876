format: 2
args:
  kube-api-burst: 25
env:
  FROM_FILE: "yes"
