# Device classes of well-known drivers, most of which ship theirs only inside a
# Helm chart. Pass this file along with manifests that name them.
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
kind: DeviceClass
metadata:
  name: mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == "gpu.nvidia.com" && device.attributes["gpu.nvidia.com"].type == "mig"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: vfio.gpu.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == "gpu.nvidia.com" && device.attributes["gpu.nvidia.com"].type == "vfio"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dranet
spec:
  selectors:
  - cel:
      expression: device.driver == "dra.net"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.amd.com
spec:
  selectors:
  - cel:
      expression: device.driver == "gpu.amd.com"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.example.com
spec:
  selectors:
  - cel:
      expression: device.driver == "gpu.example.com"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: net.example.com
spec:
  selectors:
  - cel:
      expression: device.driver == "net.example.com"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: qat.intel.com
spec:
  selectors:
  - cel:
      expression: device.driver == "qat.intel.com"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: sriovnetwork.k8snetworkplumbingwg.io
spec:
  selectors:
  - cel:
      expression: device.driver == "sriovnetwork.k8snetworkplumbingwg.io"
---
# Any device; the name that the scheduler benchmarks of Kubernetes use.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: test-class
spec: {}
