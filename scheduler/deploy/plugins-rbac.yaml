# What the seven rule plugins need beyond rbac.yaml. Leave out the rules of a
# plugin that is not enabled. Status is patched on the main resource if its CRD
# has no status subresource.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kallot-scheduler-plugins}
rules:
# NodeNUMAResource, DeviceShare and Reservation annotate a pod before it is bound.
- apiGroups: [""]
  resources: [pods]
  verbs: [patch]
# ElasticQuota, Reservation and Coscheduling evict pods.
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]

# LoadAwareScheduling.
- apiGroups: [slo.koordinator.sh]
  resources: [nodemetrics]
  verbs: [list, watch]
- apiGroups: [metrics.k8s.io]
  resources: [nodes, pods]
  verbs: [list]

# NodeNUMAResource.
- apiGroups: [topology.node.k8s.io]
  resources: [noderesourcetopologies]
  verbs: [list, watch]

# DeviceShare.
- apiGroups: [scheduling.koordinator.sh]
  resources: [devices]
  verbs: [list, watch]

# ElasticQuota. Part of a quota's status is in its annotations.
- apiGroups: [scheduling.sigs.k8s.io, scheduling.x-k8s.io]
  resources: [elasticquotas]
  verbs: [list, watch, patch]
- apiGroups: [scheduling.sigs.k8s.io, scheduling.x-k8s.io]
  resources: [elasticquotas/status]
  verbs: [patch]

# Coscheduling.
- apiGroups: [scheduling.sigs.k8s.io, scheduling.x-k8s.io]
  resources: [podgroups]
  verbs: [list, watch, patch]
- apiGroups: [scheduling.sigs.k8s.io, scheduling.x-k8s.io]
  resources: [podgroups/status]
  verbs: [patch]
- apiGroups: [scheduling.koordinator.sh]
  resources: [clusternetworktopologies]
  verbs: [list, watch]
- apiGroups: [kueue.x-k8s.io]
  resources: [topologies]
  verbs: [list, watch]

# Reservation. It deletes expired reservations after gcDurationSeconds.
- apiGroups: [scheduling.koordinator.sh]
  resources: [reservations]
  verbs: [list, watch, patch, delete]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaimtemplates]
  verbs: [list, watch]
- apiGroups: [scheduling.koordinator.sh]
  resources: [reservations/status]
  verbs: [patch]

# NodeOvercommitment.
- apiGroups: [node.katalyst.kubewharf.io]
  resources: [customnoderesources]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kallot-scheduler-plugins}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kallot-scheduler-plugins}
subjects:
- {kind: ServiceAccount, name: kallot-scheduler, namespace: kube-system}
