---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: nodemetrics.slo.koordinator.sh
spec:
  group: slo.koordinator.sh
  names:
    kind: NodeMetric
    listKind: NodeMetricList
    plural: nodemetrics
    singular: nodemetric
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: NodeMetric reports the usage of the node with the same name.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: NodeMetricSpec configures the node agent's measurements.
            properties:
              metricCollectPolicy:
                description: NodeMetricCollectPolicy holds the settings of the node
                  agent.
                properties:
                  aggregateDurationSeconds:
                    description: AggregateDurationSeconds is not read.
                    format: int64
                    type: integer
                  nodeAggregatePolicy:
                    description: NodeAggregatePolicy is not read.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  nodeMemoryCollectPolicy:
                    description: NodeMemoryCollectPolicy is not read.
                    type: string
                  reportIntervalSeconds:
                    description: |-
                      ReportIntervalSeconds is the time between reports, 60 if absent. A pod
                      scheduled less than this before a report may not be fully included in it.
                    format: int64
                    type: integer
                type: object
            type: object
          status:
            description: NodeMetricStatus is one report.
            properties:
              hostApplicationMetric:
                description: HostApplicationMetric is not read.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              nodeMetric:
                description: NodeMetric is the usage of the node.
                properties:
                  aggregatedNodeUsages:
                    description: AggregatedNodeUsages are statistics of it over windows
                      of time.
                    items:
                      description: AggregatedUsage holds statistics over the window
                        that ends with the report.
                      properties:
                        duration:
                          description: Duration is the length of the window.
                          type: string
                        usage:
                          additionalProperties:
                            description: ResourceMap is a measurement.
                            properties:
                              devices:
                                description: Devices is not read.
                                items:
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                type: array
                              resources:
                                additionalProperties:
                                  anyOf:
                                  - type: integer
                                  - type: string
                                  pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                                  x-kubernetes-int-or-string: true
                                description: Resources are the amounts in use.
                                type: object
                            type: object
                          description: Usage has the statistics. One without resources
                            counts as absent.
                          type: object
                      type: object
                    type: array
                  aggregatedSystemUsages:
                    description: AggregatedSystemUsages is not read.
                    items:
                      description: AggregatedUsage holds statistics over the window
                        that ends with the report.
                      properties:
                        duration:
                          description: Duration is the length of the window.
                          type: string
                        usage:
                          additionalProperties:
                            description: ResourceMap is a measurement.
                            properties:
                              devices:
                                description: Devices is not read.
                                items:
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                type: array
                              resources:
                                additionalProperties:
                                  anyOf:
                                  - type: integer
                                  - type: string
                                  pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                                  x-kubernetes-int-or-string: true
                                description: Resources are the amounts in use.
                                type: object
                            type: object
                          description: Usage has the statistics. One without resources
                            counts as absent.
                          type: object
                      type: object
                    type: array
                  nodeUsage:
                    description: NodeUsage is the current usage of everything on the
                      node.
                    properties:
                      devices:
                        description: Devices is not read.
                        items:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                      resources:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        description: Resources are the amounts in use.
                        type: object
                    type: object
                  systemUsage:
                    description: SystemUsage is the part of NodeUsage that belongs
                      to no pod.
                    properties:
                      devices:
                        description: Devices is not read.
                        items:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                      resources:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        description: Resources are the amounts in use.
                        type: object
                    type: object
                type: object
              podsMetric:
                description: PodsMetric is the usage of its pods.
                items:
                  description: PodMetricInfo is the usage of a pod. Without resources
                    it counts as absent.
                  properties:
                    extensions:
                      description: Extensions is not read.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    name:
                      type: string
                    namespace:
                      type: string
                    podUsage:
                      description: ResourceMap is a measurement.
                      properties:
                        devices:
                          description: Devices is not read.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        resources:
                          additionalProperties:
                            anyOf:
                            - type: integer
                            - type: string
                            pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                            x-kubernetes-int-or-string: true
                          description: Resources are the amounts in use.
                          type: object
                      type: object
                    priority:
                      description: Priority is the pod's priority class, such as koord-prod.
                      type: string
                    qos:
                      description: QoS is not read.
                      type: string
                  type: object
                type: array
              prodReclaimableMetric:
                description: ProdReclaimableMetric is not read.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              updateTime:
                description: UpdateTime is the time of the report. A report without
                  one is expired.
                format: date-time
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
