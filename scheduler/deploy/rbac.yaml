# What kube-scheduler itself and the DRA plugin need. Unlike the built-in role
# system:kube-scheduler, it gives no access to the default scheduler's lease.
apiVersion: v1
kind: ServiceAccount
metadata: {name: kallot-scheduler, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kallot-scheduler}
rules:
- apiGroups: [""]
  resources: [namespaces, nodes, replicationcontrollers, services]
  verbs: [list, watch]
- apiGroups: [apps]
  resources: [replicasets, statefulsets]
  verbs: [list, watch]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list, watch]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]

# Pods. Preemption deletes them.
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, delete]
- apiGroups: [""]
  resources: [pods/binding]
  verbs: [create]
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch]

# Native pod groups, with the feature gates GenericWorkload and CompositePodGroup.
- apiGroups: [scheduling.k8s.io]
  resources: [podgroups, compositepodgroups]
  verbs: [get, list, watch]
- apiGroups: [scheduling.k8s.io]
  resources: [podgroups/status, compositepodgroups/status]
  verbs: [patch]

# Volumes.
- apiGroups: [""]
  resources: [persistentvolumeclaims, persistentvolumes]
  verbs: [get, list, watch, update]
- apiGroups: [storage.k8s.io]
  resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
  verbs: [list, watch]

# Devices. The scheduler creates and deletes the claims of extended resources,
# which their pod owns.
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, devicetaintrules, resourceslices]
  verbs: [list, watch]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims]
  verbs: [get, list, watch, update, create, delete]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims/status, resourceclaims/binding]
  verbs: [update, patch]
- apiGroups: [""]
  resources: [pods/finalizers]
  verbs: [update]

# kallot adopts the default scheduler's pods with claims only if this policy is bound.
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicybindings]
  resourceNames: [kallot-single-allocator]
  verbs: [get]

# Authentication and authorization of requests for /metrics.
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kallot-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kallot-scheduler}
subjects:
- {kind: ServiceAccount, name: kallot-scheduler, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: kallot-scheduler, namespace: kube-system}
rules:
# Leader election. RBAC cannot limit create to a name.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [kallot-scheduler]
  verbs: [get, update]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
# The authorities of client certificates, for /metrics.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [extension-apiserver-authentication]
  verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: kallot-scheduler, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kallot-scheduler}
subjects:
- {kind: ServiceAccount, name: kallot-scheduler, namespace: kube-system}
