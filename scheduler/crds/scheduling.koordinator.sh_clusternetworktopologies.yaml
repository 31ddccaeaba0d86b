---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: clusternetworktopologies.scheduling.koordinator.sh
spec:
  group: scheduling.koordinator.sh
  names:
    kind: ClusterNetworkTopology
    listKind: ClusterNetworkTopologyList
    plural: clusternetworktopologies
    singular: clusternetworktopology
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          ClusterNetworkTopology is Koordinator's hierarchy of network layers. Only the one named
          "default" applies.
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
            description: ClusterNetworkTopologySpec lists the layers, in any order.
            properties:
              networkTopologySpec:
                items:
                  description: Layer is one layer. The parents form a chain that ends
                    at NodeTopologyLayer.
                  properties:
                    labelKey:
                      description: LabelKey lists node labels. The first that is not
                        empty names a node's domain.
                      items:
                        type: string
                      type: array
                    parentTopologyLayer:
                      type: string
                    topologyLayer:
                      type: string
                  required:
                  - topologyLayer
                  type: object
                type: array
            required:
            - networkTopologySpec
            type: object
          status:
            description: Status is not read.
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
    served: true
    storage: true
    subresources:
      status: {}
