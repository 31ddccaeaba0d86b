# Two NVLink domains of GB200-like trays: each node has four GPUs, and its domain in the
# label nvidia.com/gpu.clique. A real rack has 18 trays. One GPU of tray-a1 is tainted, so
# rack-a has 11 usable GPUs, but only two slots for a pod that claims four.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.nvidia.com}
spec:
  selectors:
  - cel: {expression: device.driver == "gpu.nvidia.com"}
---
apiVersion: resource.k8s.io/v1
kind: DeviceTaintRule
metadata: {name: failed-gpu}
spec:
  deviceSelector: {driver: gpu.nvidia.com, pool: tray-a1, device: gpu-2}
  taint: {key: example.com/unhealthy, effect: NoSchedule}
---
apiVersion: v1
kind: Node
metadata: {name: tray-a1, labels: {nvidia.com/gpu.clique: rack-a}}
status: {allocatable: {cpu: 144, memory: 960Gi, pods: 110}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: tray-a1}
spec:
  driver: gpu.nvidia.com
  nodeName: tray-a1
  pool: {name: tray-a1, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
---
apiVersion: v1
kind: Node
metadata: {name: tray-a2, labels: {nvidia.com/gpu.clique: rack-a}}
status: {allocatable: {cpu: 144, memory: 960Gi, pods: 110}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: tray-a2}
spec:
  driver: gpu.nvidia.com
  nodeName: tray-a2
  pool: {name: tray-a2, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
---
apiVersion: v1
kind: Node
metadata: {name: tray-a3, labels: {nvidia.com/gpu.clique: rack-a}}
status: {allocatable: {cpu: 144, memory: 960Gi, pods: 110}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: tray-a3}
spec:
  driver: gpu.nvidia.com
  nodeName: tray-a3
  pool: {name: tray-a3, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
---
apiVersion: v1
kind: Node
metadata: {name: tray-b1, labels: {nvidia.com/gpu.clique: rack-b}}
status: {allocatable: {cpu: 144, memory: 960Gi, pods: 110}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: tray-b1}
spec:
  driver: gpu.nvidia.com
  nodeName: tray-b1
  pool: {name: tray-b1, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
---
apiVersion: v1
kind: Node
metadata: {name: tray-b2, labels: {nvidia.com/gpu.clique: rack-b}}
status: {allocatable: {cpu: 144, memory: 960Gi, pods: 110}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: tray-b2}
spec:
  driver: gpu.nvidia.com
  nodeName: tray-b2
  pool: {name: tray-b2, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
---
apiVersion: v1
kind: Node
metadata: {name: tray-b3, labels: {nvidia.com/gpu.clique: rack-b}}
status: {allocatable: {cpu: 144, memory: 960Gi, pods: 110}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: tray-b3}
spec:
  driver: gpu.nvidia.com
  nodeName: tray-b3
  pool: {name: tray-b3, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
