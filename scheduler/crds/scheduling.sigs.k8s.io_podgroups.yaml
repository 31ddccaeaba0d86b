---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    api-approved.kubernetes.io: unapproved, experimental-only
    controller-gen.kubebuilder.io/version: v0.23.0
  name: podgroups.scheduling.sigs.k8s.io
spec:
  group: scheduling.sigs.k8s.io
  names:
    kind: PodGroup
    listKind: PodGroupList
    plural: podgroups
    shortNames:
    - pg
    - pgs
    singular: podgroup
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: PodGroup declares the gang of the same namespace and name.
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
            description: PodGroupSpec specifies what a gang needs to start.
            properties:
              minMember:
                description: MinMember is how many pods must start together.
                format: int32
                type: integer
              minResources:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                  x-kubernetes-int-or-string: true
                description: MinResources must be free in the whole cluster before
                  the first pod is placed.
                type: object
              scheduleTimeoutSeconds:
                description: ScheduleTimeoutSeconds is the longest that a pod waits
                  at Permit for the other members.
                format: int32
                type: integer
            type: object
          status:
            description: PodGroupStatus reports a gang's progress.
            properties:
              failed:
                description: Failed counts the pods in phase Failed.
                format: int32
                type: integer
              occupiedBy:
                description: OccupiedBy names the owners of the gang's pods, as namespace/name
                  joined by semicolons.
                type: string
              phase:
                description: Phase is derived from the counts below.
                type: string
              running:
                description: Running counts the pods in phase Running.
                format: int32
                type: integer
              scheduleStartTime:
                description: ScheduleStartTime is when the gang entered phase Scheduling.
                format: date-time
                nullable: true
                type: string
              scheduled:
                description: Scheduled counts the pods that were given a node, finished
                  ones included.
                format: int32
                type: integer
              succeeded:
                description: Succeeded counts the pods in phase Succeeded.
                format: int32
                type: integer
            type: object
        type: object
    served: true
    storage: true
