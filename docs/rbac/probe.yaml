# For probe, status --probe, and the traffic test of every changing command, on top of look.yaml.
# Whoever may create pods in kube-system can run one as any service account there: grant this like change.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kproxy-probe
  namespace: kube-system
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, delete]}
  - {apiGroups: [""], resources: [services], verbs: [create, list, delete]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [create, get, list, delete]}
  # A Job with no pods owns the rest, and removes it if the plugin is killed.
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, list, delete]}
  # For the error of a connection that failed. Optional: `deletecollection` removes the Events of a healthy probe's pods.
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}
  - {apiGroups: [""], resources: [events], verbs: [list, deletecollection]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kproxy-probe
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kproxy-probe}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: kproxy-operators}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kproxy-probe
rules:
  # For the `kubernetes` Service, and those that --service names.
  - {apiGroups: [""], resources: [services], verbs: [get]}
  # Optional. With these, a probe finds a NodePort and health check ports to test from another node.
  - {apiGroups: [""], resources: [services], verbs: [list]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kproxy-probe
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kproxy-probe}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: kproxy-operators}
