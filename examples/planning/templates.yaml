# A node type that the cluster does not have yet.
apiVersion: v1
kind: Node
metadata:
  name: eight-gpus
  labels: {kubernetes.io/hostname: eight-gpus}
  annotations: {kallot/price: "17"}
status:
  allocatable: {cpu: 64, memory: 512Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: eight-gpus-gpus}
spec:
  driver: gpu.example.com
  nodeName: eight-gpus
  pool: {name: eight-gpus, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: gpu-0, attributes: {resource.kubernetes.io/pcieRoot: {string: pci0}}}
  - {name: gpu-1, attributes: {resource.kubernetes.io/pcieRoot: {string: pci0}}}
  - {name: gpu-2, attributes: {resource.kubernetes.io/pcieRoot: {string: pci1}}}
  - {name: gpu-3, attributes: {resource.kubernetes.io/pcieRoot: {string: pci1}}}
  - {name: gpu-4, attributes: {resource.kubernetes.io/pcieRoot: {string: pci2}}}
  - {name: gpu-5, attributes: {resource.kubernetes.io/pcieRoot: {string: pci2}}}
  - {name: gpu-6, attributes: {resource.kubernetes.io/pcieRoot: {string: pci3}}}
  - {name: gpu-7, attributes: {resource.kubernetes.io/pcieRoot: {string: pci3}}}
