---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    api-approved.kubernetes.io: https://github.com/kubernetes/enhancements/pull/1870
    controller-gen.kubebuilder.io/version: v0.23.0
  name: noderesourcetopologies.topology.node.k8s.io
spec:
  group: topology.node.k8s.io
  names:
    kind: NodeResourceTopology
    listKind: NodeResourceTopologyList
    plural: noderesourcetopologies
    shortNames:
    - node-res-topo
    singular: noderesourcetopology
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          NodeResourceTopology reports the zones of the node after which it is named.
          Its annotations carry the CPU layout and the reserved CPUs.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          attributes:
            description: |-
              Attributes describes the machine. topologyManagerPolicy,
              topologyManagerScope and memoryManagerPolicy are the kubelet's settings of
              those names. The first two override TopologyPolicies.
            items:
              description: Attribute is a property of a machine or a zone.
              properties:
                name:
                  type: string
                value:
                  type: string
              required:
              - name
              - value
              type: object
            type: array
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
          topologyPolicies:
            description: |-
              TopologyPolicies names the policy of the kubelet's topology manager:
              BestEffort, Restricted or SingleNUMANode, followed by its scope as
              PodLevel or ContainerLevel. The first two may stand alone. Other values
              mean none.
            items:
              type: string
            type: array
          zones:
            description: Zones lists parts of the machine.
            items:
              description: TopologyZone is one part of a machine.
              properties:
                attributes:
                  description: Attributes is not read.
                  items:
                    description: Attribute is a property of a machine or a zone.
                    properties:
                      name:
                        type: string
                      value:
                        type: string
                    required:
                    - name
                    - value
                    type: object
                  type: array
                costs:
                  description: Costs is not read.
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  type: array
                name:
                  description: Name is "node-<id>" for a NUMA node.
                  type: string
                parent:
                  description: Parent is not read.
                  type: string
                resources:
                  description: Resources lists what the zone has.
                  items:
                    description: ZoneResource is a zone's amount of one resource.
                    properties:
                      allocatable:
                        anyOf:
                        - type: integer
                        - type: string
                        description: Allocatable is what pods may use.
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      available:
                        anyOf:
                        - type: integer
                        - type: string
                        description: Available is the free amount, if the node reports
                          it.
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      capacity:
                        anyOf:
                        - type: integer
                        - type: string
                        description: Capacity includes what is reserved or unhealthy.
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      name:
                        description: Name is the name of the resource.
                        type: string
                    required:
                    - allocatable
                    - name
                    type: object
                  type: array
                type:
                  description: Type is "Node" for a NUMA node. Other zones are ignored.
                  type: string
              required:
              - name
              - type
              type: object
            type: array
        type: object
    served: true
    storage: false
  - name: v1alpha2
    schema:
      openAPIV3Schema:
        description: |-
          NodeResourceTopology reports the zones of the node after which it is named. Its fields
          are those of v1alpha1.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          attributes:
            items:
              description: Attribute is a property of a machine or a zone.
              properties:
                name:
                  type: string
                value:
                  type: string
              required:
              - name
              - value
              type: object
            type: array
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
          topologyPolicies:
            items:
              type: string
            type: array
          zones:
            items:
              description: TopologyZone is one part of a machine.
              properties:
                attributes:
                  description: Attributes is not read.
                  items:
                    description: Attribute is a property of a machine or a zone.
                    properties:
                      name:
                        type: string
                      value:
                        type: string
                    required:
                    - name
                    - value
                    type: object
                  type: array
                costs:
                  description: Costs is not read.
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  type: array
                name:
                  description: Name is "node-<id>" for a NUMA node.
                  type: string
                parent:
                  description: Parent is not read.
                  type: string
                resources:
                  description: Resources lists what the zone has.
                  items:
                    description: ZoneResource is a zone's amount of one resource.
                    properties:
                      allocatable:
                        anyOf:
                        - type: integer
                        - type: string
                        description: Allocatable is what pods may use.
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      available:
                        anyOf:
                        - type: integer
                        - type: string
                        description: Available is the free amount, if the node reports
                          it.
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      capacity:
                        anyOf:
                        - type: integer
                        - type: string
                        description: Capacity includes what is reserved or unhealthy.
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      name:
                        description: Name is the name of the resource.
                        type: string
                    required:
                    - allocatable
                    - name
                    type: object
                  type: array
                type:
                  description: Type is "Node" for a NUMA node. Other zones are ignored.
                  type: string
              required:
              - name
              - type
              type: object
            type: array
        type: object
    served: true
    storage: true
