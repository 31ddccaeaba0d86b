# Two nodes with four GPUs, of which three are in use, and a tainted node without any.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.example.com}
spec:
  selectors: [{cel: {expression: device.driver == "gpu.example.com"}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: one-gpu}
spec:
  spec:
    devices:
      requests: [{name: gpu, exactly: {deviceClassName: gpu.example.com, count: 1}}]
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-a
  labels: {kubernetes.io/hostname: gpu-a}
status:
  allocatable: {cpu: 32, memory: 256Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: gpu-a-gpus}
spec:
  driver: gpu.example.com
  nodeName: gpu-a
  pool: {name: gpu-a, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: gpu-0, attributes: {resource.kubernetes.io/pcieRoot: {string: pci0}}}
  - {name: gpu-1, attributes: {resource.kubernetes.io/pcieRoot: {string: pci0}}}
  - {name: gpu-2, attributes: {resource.kubernetes.io/pcieRoot: {string: pci1}}}
  - {name: gpu-3, attributes: {resource.kubernetes.io/pcieRoot: {string: pci1}}}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-b
  labels: {kubernetes.io/hostname: gpu-b}
status:
  allocatable: {cpu: 32, memory: 256Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: gpu-b-gpus}
spec:
  driver: gpu.example.com
  nodeName: gpu-b
  pool: {name: gpu-b, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: gpu-0, attributes: {resource.kubernetes.io/pcieRoot: {string: pci0}}}
  - {name: gpu-1, attributes: {resource.kubernetes.io/pcieRoot: {string: pci0}}}
  - {name: gpu-2, attributes: {resource.kubernetes.io/pcieRoot: {string: pci1}}}
  - {name: gpu-3, attributes: {resource.kubernetes.io/pcieRoot: {string: pci1}}}
---
apiVersion: v1
kind: Node
metadata:
  name: infra
  labels: {kubernetes.io/hostname: infra}
spec:
  taints: [{key: dedicated, value: infra, effect: NoSchedule}]
status:
  allocatable: {cpu: 8, memory: 32Gi, pods: 110}
---
apiVersion: v1
kind: Pod
metadata:
  name: serve-1
  uid: serve-1
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: serve, uid: serve, controller: true}]
spec:
  nodeName: gpu-a
  containers: [{name: main, resources: {requests: {cpu: 4}}}]
  resourceClaims: [{name: gpu, resourceClaimTemplateName: one-gpu}]
status:
  phase: Running
  resourceClaimStatuses: [{name: gpu, resourceClaimName: serve-1-gpu}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: serve-1-gpu
  annotations: {resource.kubernetes.io/pod-claim-name: gpu}
spec:
  devices:
    requests: [{name: gpu, exactly: {deviceClassName: gpu.example.com}}]
status:
  reservedFor: [{resource: pods, name: serve-1, uid: serve-1}]
  allocation:
    devices:
      results: [{request: gpu, driver: gpu.example.com, pool: gpu-a, device: gpu-0}]
    nodeSelector:
      nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [gpu-a]}]}]
---
apiVersion: v1
kind: Pod
metadata:
  name: serve-2
  uid: serve-2
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: serve, uid: serve, controller: true}]
spec:
  nodeName: gpu-a
  containers: [{name: main, resources: {requests: {cpu: 4}}}]
  resourceClaims: [{name: gpu, resourceClaimTemplateName: one-gpu}]
status:
  phase: Running
  resourceClaimStatuses: [{name: gpu, resourceClaimName: serve-2-gpu}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: serve-2-gpu
  annotations: {resource.kubernetes.io/pod-claim-name: gpu}
spec:
  devices:
    requests: [{name: gpu, exactly: {deviceClassName: gpu.example.com}}]
status:
  reservedFor: [{resource: pods, name: serve-2, uid: serve-2}]
  allocation:
    devices:
      results: [{request: gpu, driver: gpu.example.com, pool: gpu-a, device: gpu-2}]
    nodeSelector:
      nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [gpu-a]}]}]
---
apiVersion: v1
kind: Pod
metadata:
  name: serve-3
  uid: serve-3
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: serve, uid: serve, controller: true}]
spec:
  nodeName: gpu-b
  containers: [{name: main, resources: {requests: {cpu: 4}}}]
  resourceClaims: [{name: gpu, resourceClaimTemplateName: one-gpu}]
status:
  phase: Running
  resourceClaimStatuses: [{name: gpu, resourceClaimName: serve-3-gpu}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: serve-3-gpu
  annotations: {resource.kubernetes.io/pod-claim-name: gpu}
spec:
  devices:
    requests: [{name: gpu, exactly: {deviceClassName: gpu.example.com}}]
status:
  reservedFor: [{resource: pods, name: serve-3, uid: serve-3}]
  allocation:
    devices:
      results: [{request: gpu, driver: gpu.example.com, pool: gpu-b, device: gpu-0}]
    nodeSelector:
      nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [gpu-b]}]}]
---
apiVersion: v1
kind: Pod
metadata: {name: debug}
spec:
  nodeName: infra
  containers: [{name: main}]
