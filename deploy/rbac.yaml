apiVersion: v1
kind: ServiceAccount
metadata:
  name: board
  namespace: conveyor
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: launcher
  namespace: conveyor-pods
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, delete, get, list, watch]
  # A Secret is never read back, and goes when its Job does.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  # To say why a pod is pending or was killed.
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: launcher
  namespace: conveyor-pods
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: launcher}
subjects:
  - {kind: ServiceAccount, name: board, namespace: conveyor}
