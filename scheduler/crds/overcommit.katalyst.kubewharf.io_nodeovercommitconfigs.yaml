---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: nodeovercommitconfigs.overcommit.katalyst.kubewharf.io
spec:
  group: overcommit.katalyst.kubewharf.io
  names:
    kind: NodeOvercommitConfig
    listKind: NodeOvercommitConfigList
    plural: nodeovercommitconfigs
    shortNames:
    - noc
    singular: nodeovercommitconfig
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: NodeOvercommitConfig assigns overcommit ratios to a pool of nodes.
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
            description: Spec keeps the fields that only Katalyst reads, such as enableDynamicOvercommit.
            properties:
              CronConsistency:
                description: 'CronConsistency is accepted and has no effect: no switch
                  is ever missed.'
                type: boolean
              StartingDeadlineSeconds:
                description: StartingDeadlineSeconds is accepted and has no effect,
                  for the same reason.
                format: int64
                type: integer
              nodeOvercommitSelectorVal:
                description: |-
                  NodeOvercommitSelectorVal matches the nodes whose label
                  katalyst.kubewharf.io/overcommit_node_pool has this value. If empty it
                  matches none.
                type: string
              resourceOvercommitRatio:
                additionalProperties:
                  type: string
                description: |-
                  ResourceOvercommitRatio has decimals of at least 1 for cpu and memory.
                  One that is left out is 1. Other resources are ignored.
                type: object
              timeBounds:
                description: TimeBounds switch to other ratios at set times.
                items:
                  description: TimeBound is a period in which ratios follow a schedule.
                  properties:
                    bounds:
                      description: Bounds are the switches of the schedule.
                      items:
                        description: Bound is a recurring switch to other ratios.
                        properties:
                          cronTab:
                            description: 'CronTab is the schedule: minute, hour, day
                              of month, month and day of week.'
                            type: string
                          resourceOvercommitRatio:
                            additionalProperties:
                              type: string
                            description: ResourceOvercommitRatio has the ratios. One
                              that is left out stays as it is.
                            type: object
                        required:
                        - cronTab
                        type: object
                      type: array
                    end:
                      description: End is the first instant after the period. If absent
                        there is none.
                      format: date-time
                      type: string
                    start:
                      description: Start is the last instant before the period. If
                        absent there is none.
                      format: date-time
                      type: string
                  type: object
                type: array
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: NodeOvercommitConfigStatus lists the nodes that a config
              matches.
            properties:
              lastScheduleTime:
                description: LastScheduleTime is accepted and has no effect.
                format: date-time
                type: string
              matchedNodeList:
                description: |-
                  MatchedNodeList names the nodes of the pool, sorted, even if another
                  config applies to them.
                items:
                  type: string
                type: array
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
