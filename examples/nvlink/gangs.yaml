# Two gangs of three pods. Each pod claims four GPUs, and each gang needs one NVLink domain.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: four-gpus}
spec:
  spec:
    devices:
      requests:
      - name: gpu
        exactly: {deviceClassName: gpu.nvidia.com, count: 4}
---
apiVersion: scheduling.k8s.io/v1beta1
kind: PodGroup
metadata: {name: train}
spec:
  schedulingPolicy: {gang: {minCount: 3}}
  schedulingConstraints: {topology: [{key: nvidia.com/gpu.clique}]}
---
apiVersion: v1
kind: Pod
metadata: {name: train-0}
spec:
  schedulingGroup: {podGroupName: train}
  resourceClaims: [{name: gpus, resourceClaimTemplateName: four-gpus}]
  containers: [{name: main, image: trainer, resources: {claims: [{name: gpus}]}}]
---
apiVersion: v1
kind: Pod
metadata: {name: train-1}
spec:
  schedulingGroup: {podGroupName: train}
  resourceClaims: [{name: gpus, resourceClaimTemplateName: four-gpus}]
  containers: [{name: main, image: trainer, resources: {claims: [{name: gpus}]}}]
---
apiVersion: v1
kind: Pod
metadata: {name: train-2}
spec:
  schedulingGroup: {podGroupName: train}
  resourceClaims: [{name: gpus, resourceClaimTemplateName: four-gpus}]
  containers: [{name: main, image: trainer, resources: {claims: [{name: gpus}]}}]
---
apiVersion: scheduling.k8s.io/v1beta1
kind: PodGroup
metadata: {name: tune}
spec:
  schedulingPolicy: {gang: {minCount: 3}}
  schedulingConstraints: {topology: [{key: nvidia.com/gpu.clique}]}
---
apiVersion: v1
kind: Pod
metadata: {name: tune-0}
spec:
  schedulingGroup: {podGroupName: tune}
  resourceClaims: [{name: gpus, resourceClaimTemplateName: four-gpus}]
  containers: [{name: main, image: trainer, resources: {claims: [{name: gpus}]}}]
---
apiVersion: v1
kind: Pod
metadata: {name: tune-1}
spec:
  schedulingGroup: {podGroupName: tune}
  resourceClaims: [{name: gpus, resourceClaimTemplateName: four-gpus}]
  containers: [{name: main, image: trainer, resources: {claims: [{name: gpus}]}}]
---
apiVersion: v1
kind: Pod
metadata: {name: tune-2}
spec:
  schedulingGroup: {podGroupName: tune}
  resourceClaims: [{name: gpus, resourceClaimTemplateName: four-gpus}]
  containers: [{name: main, image: trainer, resources: {claims: [{name: gpus}]}}]
