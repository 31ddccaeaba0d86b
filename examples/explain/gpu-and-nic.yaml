# A GPU and a NIC on one PCIe root, and the GPU's class, which NVIDIA's driver
# ships only inside a Helm chart. Try it on cluster.yaml, or on your own slices.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == "gpu.nvidia.com" && device.attributes["gpu.nvidia.com"].type == "gpu"
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: gpu-and-nic
spec:
  devices:
    requests:
    - name: gpu
      exactly: {deviceClassName: gpu.nvidia.com}
    - name: nic
      exactly: {deviceClassName: dranet.net}
    constraints:
    - matchAttribute: resource.kubernetes.io/pcieRoot
