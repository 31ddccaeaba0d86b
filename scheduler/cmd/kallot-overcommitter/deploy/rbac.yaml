apiVersion: v1
kind: ServiceAccount
metadata: {name: kallot-overcommitter, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kallot-overcommitter}
rules:
- apiGroups: [""]
  resources: [nodes]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [nodes/status]
  verbs: [patch]
- apiGroups: [overcommit.katalyst.kubewharf.io]
  resources: [nodeovercommitconfigs]
  verbs: [list, watch, patch]
- apiGroups: [overcommit.katalyst.kubewharf.io]
  resources: [nodeovercommitconfigs/status]
  verbs: [patch]
- apiGroups: [node.katalyst.kubewharf.io]
  resources: [customnoderesources]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kallot-overcommitter}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kallot-overcommitter}
subjects:
- {kind: ServiceAccount, name: kallot-overcommitter, namespace: kube-system}
