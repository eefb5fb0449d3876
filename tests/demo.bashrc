# The shell of `make demo ARGS=--shell`.
PS1='demo$ '

# on_node NODE COMMAND...: run a command in that node's kube-proxy container, which is in the node's network.
on_node() {
  local pod
  pod=$(kubectl -n kube-system get pods -l k8s-app=kube-proxy --field-selector "spec.nodeName=$1" -o name) || return
  shift
  kubectl -n kube-system exec "$pod" -- "$@"
}
