# For every command that changes kube-proxy. kube-proxy is privileged, so this
# is root on every node. Put your own groups in `subjects`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kproxy-change
rules:
- {apiGroups: [""], resources: [nodes], verbs: [watch]}
# For the checks of set-mode and of cluster-cidr.
- {apiGroups: [""], resources: [services], verbs: [list]}
# Optional: a larger resource request that would evict pods is refused.
- {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kproxy-change
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kproxy-change
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: kproxy-operators
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kproxy-change
  namespace: kube-system
rules:
- {apiGroups: [apps], resources: [daemonsets], resourceNames: [kube-proxy], verbs: [get, watch, patch]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [kube-proxy], verbs: [list, watch, patch]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [kproxy-record.kube-proxy], verbs: [patch]}
# For the record. RBAC cannot limit `create` to one name.
- {apiGroups: [""], resources: [configmaps], verbs: [create]}
- {apiGroups: [""], resources: [pods], verbs: [watch, delete]}
# For undoing a change that replaced a credential.
- {apiGroups: [apps], resources: [controllerrevisions], verbs: [list]}
- {apiGroups: [""], resources: [events], verbs: [create]}
# Optional: names a LimitRange that gives kube-proxy too little memory.
- {apiGroups: [""], resources: [limitranges], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kproxy-change
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kproxy-change
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: kproxy-operators
