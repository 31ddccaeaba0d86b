apiVersion: v1
kind: Node
metadata: {name: gpu-1}
status:
  allocatable: {nvidia.com/gpu: 4, pods: 110}
---
apiVersion: v1
kind: Node
metadata: {name: gpu-2}
status:
  allocatable: {nvidia.com/gpu: 4, pods: 110}
---
apiVersion: scheduling.sigs.k8s.io/v1alpha1
kind: ElasticQuota
metadata: {namespace: search, name: search}
spec:
  min: {nvidia.com/gpu: 4}
  max: {nvidia.com/gpu: 8}
---
apiVersion: scheduling.sigs.k8s.io/v1alpha1
kind: ElasticQuota
metadata: {namespace: vision, name: vision}
spec:
  min: {nvidia.com/gpu: 4}
  max: {nvidia.com/gpu: 8}
