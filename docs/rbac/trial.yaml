# For trials and temporary changes, and to find out beforehand whether a new pod is admitted. On top of change.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kproxy-trial
  namespace: kube-system
rules:
  # `patch` labels the pod of a node that would get no new one, so that the controller leaves it alone.
  - {apiGroups: [""], resources: [pods], verbs: [create, patch]}
  # For a switch of the mode. The Job runs no pod: at its deadline, it takes the pods of a killed run with it.
  - {apiGroups: [batch], resources: [jobs], verbs: [create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kproxy-trial
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kproxy-trial}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: kproxy-operators}
