# Two GPUs without a driver, a pod that is allocated both, and a pod that stays pending.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: demo.example.com}
spec:
  selectors:
  - cel: {expression: device.driver == "demo.example.com"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: demo}
spec:
  driver: demo.example.com
  pool: {name: demo, generation: 1, resourceSliceCount: 1}
  allNodes: true
  devices: [{name: gpu-0}, {name: gpu-1}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: two-gpus}
spec:
  devices:
    requests:
    - {name: gpu, exactly: {deviceClassName: demo.example.com, count: 2}}
---
apiVersion: v1
kind: Pod
metadata: {name: two-gpus}
spec:
  schedulerName: kallot
  resourceClaims: [{name: gpus, resourceClaimName: two-gpus}]
  containers:
  - name: main
    image: registry.k8s.io/pause:3.10
    resources: {claims: [{name: gpus}]}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: three-gpus}
spec:
  devices:
    requests:
    - {name: gpu, exactly: {deviceClassName: demo.example.com, count: 3}}
---
apiVersion: v1
kind: Pod
metadata: {name: three-gpus}
spec:
  schedulerName: kallot
  resourceClaims: [{name: gpus, resourceClaimName: three-gpus}]
  containers:
  - name: main
    image: registry.k8s.io/pause:3.10
    resources: {claims: [{name: gpus}]}
