---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: reservations.scheduling.koordinator.sh
spec:
  group: scheduling.koordinator.sh
  names:
    kind: Reservation
    listKind: ReservationList
    plural: reservations
    singular: reservation
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Reservation reserves capacity on one node for its owners.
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
            description: ReservationSpec specifies the size, the owners and the lifetime.
            properties:
              allocateOnce:
                default: true
                description: AllocateOnce ends the reservation when its first owner
                  is bound. The default is true.
                type: boolean
              allocatePolicy:
                description: AllocatePolicy is whether owners may exceed the size.
                  The default is Aligned.
                enum:
                - Aligned
                - Restricted
                type: string
              expires:
                description: Expires is the end of the lifetime, unless a TTL other
                  than the default ends it sooner.
                format: date-time
                type: string
              owners:
                description: Owners selects the pods that may use the capacity. A
                  pod must match one entry.
                items:
                  description: |-
                    Owner matches the pods that match all its fields. An unset field matches any
                    pod.
                  properties:
                    controller:
                      description: Controller compares one of the pod's owner references.
                      properties:
                        apiVersion:
                          type: string
                        blockOwnerDeletion:
                          description: BlockOwnerDeletion is not compared.
                          type: boolean
                        controller:
                          type: boolean
                        kind:
                          type: string
                        name:
                          type: string
                        namespace:
                          description: Namespace is that of the pod.
                          type: string
                        uid:
                          type: string
                      type: object
                    labelSelector:
                      description: LabelSelector compares the pod's labels, in any
                        namespace.
                      properties:
                        matchExpressions:
                          description: matchExpressions is a list of label selector
                            requirements. The requirements are ANDed.
                          items:
                            description: |-
                              A label selector requirement is a selector that contains values, a key, and an operator that
                              relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector
                                  applies to.
                                type: string
                              operator:
                                description: |-
                                  operator represents a key's relationship to a set of values.
                                  Valid operators are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: |-
                                  values is an array of string values. If the operator is In or NotIn,
                                  the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                  the values array must be empty. This array is replaced during a strategic
                                  merge patch.
                                items:
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: |-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                            map is equivalent to an element of matchExpressions, whose key field is "key", the
                            operator is "In", and the values array contains only "value". The requirements are ANDed.
                          type: object
                      type: object
                      x-kubernetes-map-type: atomic
                    object:
                      description: Object compares the pod's uid, name, namespace
                        and apiVersion.
                      properties:
                        apiVersion:
                          description: apiVersion is API version of the referent.
                          type: string
                        fieldPath:
                          description: |-
                            fieldPath if referring to a piece of an object instead of an entire object, this string
                            should contain a valid JSON/Go field access statement, such as desiredState.manifest.containers[2].
                            For example, if the object reference is to a container within a pod, this would take on a value like:
                            "spec.containers{name}" (where "name" refers to the name of the container that triggered
                            the event) or if no container name is specified "spec.containers[2]" (container with
                            index 2 in this pod). This syntax is chosen only to have some well-defined way of
                            referencing a part of an object.
                          type: string
                        kind:
                          description: |-
                            kind of the referent.
                            More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
                          type: string
                        name:
                          description: |-
                            name of the referent.
                            More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names
                          type: string
                        namespace:
                          description: |-
                            namespace of the referent.
                            More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/namespaces/
                          type: string
                        resourceVersion:
                          description: |-
                            resourceVersion is the specific resourceVersion to which this reference is made, if any.
                            More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#concurrency-control-and-consistency
                          type: string
                        uid:
                          description: |-
                            uid of the referent.
                            More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#uids
                          type: string
                      type: object
                      x-kubernetes-map-type: atomic
                  type: object
                minItems: 1
                type: array
              preAllocation:
                description: PreAllocation is accepted and has no effect.
                type: boolean
              preAllocationPolicy:
                description: PreAllocationPolicy is accepted and has no effect.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              taints:
                description: Taints must be tolerated by the reservation affinity
                  of an owner.
                items:
                  description: |-
                    The node this Taint is attached to has the "effect" on
                    any pod that does not tolerate the Taint.
                  properties:
                    effect:
                      description: |-
                        effect is the effect of the taint on pods
                        that do not tolerate the taint. Required.
                        Valid effects are NoSchedule, PreferNoSchedule and NoExecute.
                      type: string
                    key:
                      description: |-
                        key is the taint key to be applied to a node. Required.
                        The taint key to be applied to a node.
                      type: string
                    timeAdded:
                      description: timeAdded represents the time at which the taint
                        was added.
                      format: date-time
                      type: string
                    value:
                      description: value is the taint value corresponding to the taint
                        key.
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                type: array
              template:
                description: Template gives the size and the placement rules. Its
                  spec.nodeName pins the node.
                x-kubernetes-preserve-unknown-fields: true
              ttl:
                default: 24h
                description: TTL is the lifetime from creation, 24h by default. 0
                  means for ever, even with Expires.
                type: string
              unschedulable:
                description: Unschedulable rejects new owners, and keeps the capacity
                  reserved.
                type: boolean
            required:
            - owners
            - template
            type: object
          status:
            description: ReservationStatus reports a reservation's node and current
              owners.
            properties:
              allocatable:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                  x-kubernetes-int-or-string: true
                description: Allocatable is the size, frozen when the reservation
                  was placed.
                type: object
              allocated:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                  x-kubernetes-int-or-string: true
                description: Allocated is the sum of the current owners' requests.
                type: object
              conditions:
                items:
                  description: Condition is one aspect of a reservation's state.
                  properties:
                    lastProbeTime:
                      format: date-time
                      nullable: true
                      type: string
                    lastTransitionTime:
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      type: string
                    reason:
                      description: Reason is Scheduled, Unschedulable, Available,
                        DevicesUnavailable, Succeeded or Expired.
                      type: string
                    status:
                      type: string
                    type:
                      description: Type is Scheduled or Ready.
                      type: string
                  type: object
                type: array
              currentOwners:
                description: CurrentOwners lists the bound pods that use the reservation.
                items:
                  description: ObjectReference contains enough information to let
                    you inspect or modify the referred object.
                  properties:
                    apiVersion:
                      description: apiVersion is API version of the referent.
                      type: string
                    fieldPath:
                      description: |-
                        fieldPath if referring to a piece of an object instead of an entire object, this string
                        should contain a valid JSON/Go field access statement, such as desiredState.manifest.containers[2].
                        For example, if the object reference is to a container within a pod, this would take on a value like:
                        "spec.containers{name}" (where "name" refers to the name of the container that triggered
                        the event) or if no container name is specified "spec.containers[2]" (container with
                        index 2 in this pod). This syntax is chosen only to have some well-defined way of
                        referencing a part of an object.
                      type: string
                    kind:
                      description: |-
                        kind of the referent.
                        More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
                      type: string
                    name:
                      description: |-
                        name of the referent.
                        More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names
                      type: string
                    namespace:
                      description: |-
                        namespace of the referent.
                        More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/namespaces/
                      type: string
                    resourceVersion:
                      description: |-
                        resourceVersion is the specific resourceVersion to which this reference is made, if any.
                        More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#concurrency-control-and-consistency
                      type: string
                    uid:
                      description: |-
                        uid of the referent.
                        More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#uids
                      type: string
                  type: object
                  x-kubernetes-map-type: atomic
                type: array
              nodeName:
                type: string
              phase:
                description: Phase is a stage in the life of a reservation.
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
