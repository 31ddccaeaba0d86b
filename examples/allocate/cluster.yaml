# One node with three GPUs and a NIC, and a claim for a large GPU beside a NIC.
# gpu-0 is too small and gpu-1 is on another PCIe root, which leaves gpu-2.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu
spec:
  selectors:
  - cel:
      expression: device.driver == "gpu.example.com"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: nic
spec:
  selectors:
  - cel:
      expression: device.driver == "net.example.com"
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata:
  name: node-1-gpus
spec:
  driver: gpu.example.com
  nodeName: node-1
  pool: {name: node-1, generation: 1, resourceSliceCount: 1}
  devices:
  - name: gpu-0
    attributes:
      resource.kubernetes.io/pcieRoot: {string: "pci0000:80"}
    capacity:
      memory: {value: 24Gi}
  - name: gpu-1
    attributes:
      resource.kubernetes.io/pcieRoot: {string: "pci0000:00"}
    capacity:
      memory: {value: 80Gi}
  - name: gpu-2
    attributes:
      resource.kubernetes.io/pcieRoot: {string: "pci0000:80"}
    capacity:
      memory: {value: 80Gi}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata:
  name: node-1-nics
spec:
  driver: net.example.com
  nodeName: node-1
  pool: {name: node-1, generation: 1, resourceSliceCount: 1}
  devices:
  - name: nic-0
    attributes:
      resource.kubernetes.io/pcieRoot: {string: "pci0000:80"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: gpu-and-nic
spec:
  devices:
    requests:
    - name: gpu
      exactly:
        deviceClassName: gpu
        selectors:
        - cel:
            expression: device.capacity["gpu.example.com"].memory.compareTo(quantity("40Gi")) >= 0
    - name: nic
      exactly:
        deviceClassName: nic
    constraints:
    - matchAttribute: resource.kubernetes.io/pcieRoot
