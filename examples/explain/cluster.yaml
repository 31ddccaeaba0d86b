# Two nodes with two GPUs and a NIC each. On node-a the NIC has a PCIe root to
# itself. On node-b it shares one with a GPU, which is allocated to a claim.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dranet.net
spec:
  selectors:
  - cel:
      expression: device.driver == "dra.net"
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata:
  name: node-a-gpus
spec:
  driver: gpu.nvidia.com
  nodeName: node-a
  pool: {name: node-a, generation: 1, resourceSliceCount: 1}
  devices:
  - name: gpu-0
    attributes:
      type: {string: gpu}
      resource.kubernetes.io/pcieRoot: {string: "pci0008:00"}
  - name: gpu-1
    attributes:
      type: {string: gpu}
      resource.kubernetes.io/pcieRoot: {string: "pci0009:00"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata:
  name: node-a-nics
spec:
  driver: dra.net
  nodeName: node-a
  pool: {name: node-a, generation: 1, resourceSliceCount: 1}
  devices:
  - name: nic-0
    attributes:
      resource.kubernetes.io/pcieRoot: {string: "pci0000:00"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata:
  name: node-b-gpus
spec:
  driver: gpu.nvidia.com
  nodeName: node-b
  pool: {name: node-b, generation: 1, resourceSliceCount: 1}
  devices:
  - name: gpu-0
    attributes:
      type: {string: gpu}
      resource.kubernetes.io/pcieRoot: {string: "pci0008:00"}
  - name: gpu-1
    attributes:
      type: {string: gpu}
      resource.kubernetes.io/pcieRoot: {string: "pci0009:00"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata:
  name: node-b-nics
spec:
  driver: dra.net
  nodeName: node-b
  pool: {name: node-b, generation: 1, resourceSliceCount: 1}
  devices:
  - name: nic-0
    attributes:
      resource.kubernetes.io/pcieRoot: {string: "pci0008:00"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: training
spec:
  devices:
    requests:
    - name: gpu
      exactly: {deviceClassName: gpu.nvidia.com}
status:
  allocation:
    devices:
      results:
      - {request: gpu, driver: gpu.nvidia.com, pool: node-b, device: gpu-0}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: two-gpus
spec:
  spec:
    devices:
      requests:
      - name: gpus
        exactly: {deviceClassName: gpu.nvidia.com, count: 2}
