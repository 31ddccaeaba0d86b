apiVersion: v1
kind: Node
metadata: {name: front, labels: {tier: web}}
status: {allocatable: {cpu: 16, memory: 64Gi, pods: 110}}
---
apiVersion: v1
kind: Node
metadata: {name: back}
status: {allocatable: {cpu: 4, memory: 16Gi, pods: 110}}
---
apiVersion: v1
kind: Pod
metadata: {name: shop}
spec: {containers: [{name: main, resources: {requests: {cpu: 2}}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: report-1, labels: {tier: batch}}
spec: {containers: [{name: main, resources: {requests: {cpu: 3}}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: report-2, labels: {tier: batch}}
spec: {containers: [{name: main, resources: {requests: {cpu: 3}}}]}
