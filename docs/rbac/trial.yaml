# For trial pods, which run the canary and temporary changes. It is root on
# every node. Put your own groups in `subjects`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kproxy-trial
  namespace: kube-system
rules:
# `patch` labels a pod on a tainted node, so that the controller keeps it.
- {apiGroups: [""], resources: [pods], verbs: [create, patch]}
# For a mode switch. The Job owns the helper pods, and runs none itself.
- {apiGroups: [batch], resources: [jobs], verbs: [create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kproxy-trial
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kproxy-trial
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: kproxy-operators
