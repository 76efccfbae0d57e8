# Only for Terraform's kubernetes backend, with the state in the store's namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: state
  namespace: launchpad
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, create, update, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: state-arc-runners
  namespace: launchpad
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: state}
subjects:
  - {kind: ServiceAccount, name: launchpad-runner, namespace: arc-runners}
