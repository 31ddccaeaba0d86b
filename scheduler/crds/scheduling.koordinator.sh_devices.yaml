---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: devices.scheduling.koordinator.sh
spec:
  group: scheduling.koordinator.sh
  names:
    kind: Device
    listKind: DeviceList
    plural: devices
    singular: device
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Device lists the devices of the node that has the same name.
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
            description: DeviceSpec is what a node agent reports.
            properties:
              devices:
                items:
                  description: DeviceInfo describes one device.
                  properties:
                    conditions:
                      items:
                        description: Condition contains details for one aspect of
                          the current state of this API Resource.
                        properties:
                          lastTransitionTime:
                            description: |-
                              lastTransitionTime is the last time the condition transitioned from one status to another.
                              This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                            format: date-time
                            type: string
                          message:
                            default: ""
                            description: |-
                              message is a human readable message indicating details about the transition.
                              This may be an empty string.
                            maxLength: 32768
                            type: string
                          observedGeneration:
                            description: |-
                              observedGeneration represents the .metadata.generation that the condition was set based upon.
                              For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                              with respect to the current state of the instance.
                            format: int64
                            minimum: 0
                            type: integer
                          reason:
                            description: |-
                              reason contains a programmatic identifier indicating the reason for the condition's last transition.
                              Producers of specific condition types may define expected values and meanings for this field,
                              and whether the values are considered a guaranteed API.
                              The value should be a CamelCase string.
                              This field may not be empty.
                            maxLength: 1024
                            minLength: 1
                            pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                            type: string
                          status:
                            description: status of the condition, one of True, False,
                              Unknown.
                            enum:
                            - "True"
                            - "False"
                            - Unknown
                            type: string
                          type:
                            description: type of condition in CamelCase or in foo.example.com/CamelCase.
                            maxLength: 316
                            pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                            type: string
                        required:
                        - lastTransitionTime
                        - reason
                        - status
                        - type
                        type: object
                      type: array
                    health:
                      default: false
                      description: Health must be true for the device to have any
                        capacity.
                      type: boolean
                    id:
                      description: ID is the vendor's name for the device. It is copied
                        into allocations.
                      type: string
                    labels:
                      additionalProperties:
                        type: string
                      description: Labels are matched by the selector of a pod's hint.
                      type: object
                    minor:
                      description: Minor identifies the device among those of its
                        type, and must be set.
                      format: int32
                      type: integer
                    moduleID:
                      description: ModuleID and Conditions are reported by some agents,
                        and are not read.
                      format: int32
                      type: integer
                    resources:
                      additionalProperties:
                        anyOf:
                        - type: integer
                        - type: string
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      description: Resources is the device's capacity.
                      type: object
                    topology:
                      description: Topology is nil if the device's NUMA zone and PCIe
                        switch are unknown.
                      properties:
                        busID:
                          type: string
                        nodeID:
                          description: NodeID is the NUMA zone, or -1 for a device
                            that is equally near to all.
                          format: int32
                          type: integer
                        pcieID:
                          description: PCIeID names the PCIe switch, uniquely within
                            the machine.
                          type: string
                        socketID:
                          format: int32
                          type: integer
                      type: object
                    type:
                      description: DeviceType is a kind of hardware.
                      type: string
                    vfGroups:
                      items:
                        description: VFGroup is a set of virtual functions that serve
                          the same purpose.
                        properties:
                          labels:
                            additionalProperties:
                              type: string
                            description: Labels are matched by the vfSelector of a
                              pod's hint.
                            type: object
                          vfs:
                            items:
                              description: VirtualFunction is an SR-IOV function of
                                a device. BusID identifies it.
                              properties:
                                busID:
                                  type: string
                                minor:
                                  format: int32
                                  type: integer
                              type: object
                            type: array
                        type: object
                      type: array
                  type: object
                type: array
            type: object
          status:
            description: 'Status is not read: what is in use follows from the pods.'
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
    served: true
    storage: true
