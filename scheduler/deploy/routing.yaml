# Routes the default scheduler's new pods to kallot. Two schedulers do not see each
# other's decisions until they are stored, and only kallot enforces quotas and
# reservations. See docs/kube-scheduler.md.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata: {name: kallot-routing}
spec:
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded # a webhook may add a device request
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
  matchConditions:
  # The API server has already defaulted an empty schedulerName.
  - name: default-scheduler
    expression: object.spec.schedulerName == "default-scheduler"
  # A new pod with a nodeName, such as a mirror pod, needs no scheduler. schedulerName is
  # immutable, so an update from the manifest of a routed pod must be routed too.
  - name: new-or-routed
    expression: >-
      oldObject == null ? object.spec.?nodeName.orValue("") == "" : oldObject.spec.schedulerName == "kallot"
  # kallot cannot schedule itself, whatever a webhook adds to its pod.
  - name: not-kallot
    expression: request.namespace != "kube-system" || object.spec.?serviceAccountName.orValue("") != "kallot-scheduler"
  variables:
  # A claim, or a resource with a domain: a GPU share or another extended resource.
  - name: requestsDevices
    expression: >-
      has(object.spec.resourceClaims) ||
      [object.spec.containers, object.spec.?initContainers.orValue([])].exists(containers,
        containers.exists(container,
          [container.?resources.?requests.orValue({}), container.?resources.?limits.orValue({})].exists(amounts,
            amounts.exists(name, name.contains("/")))))
  # The default scheduler would ignore the quota, gang or reservation that the pod names.
  - name: namesKallotObject
    expression: >-
      !(object.metadata.?labels[?"quota.scheduling.koordinator.sh/name"].orValue("") in ["", "koordinator-system-quota"]) ||
      [object.metadata.?labels.orValue({}), object.metadata.?annotations.orValue({})].exists(entries,
        entries.exists(key, key in [
          "pod-group.scheduling.sigs.k8s.io", "pod-group.scheduling.sigs.k8s.io/name", "scheduling.x-k8s.io/pod-group",
          "gang.scheduling.koordinator.sh/name", "scheduling.koordinator.sh/reservation-affinity"]))
  # The pods that must start while kallot is down: those of the control plane, and those of
  # the network plugin, which may be in any namespace.
  - name: isSystemPod
    expression: >-
      request.namespace == "kube-system" ||
      namespaceObject.metadata.?labels[?"kallot/system-namespace"].orValue("") == "true" ||
      object.spec.?hostNetwork.orValue(false) &&
      object.spec.?priorityClassName.orValue("") in ["system-node-critical", "system-cluster-critical"]
  mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        oldObject == null && variables.isSystemPod && !variables.requestsDevices && !variables.namesKallotObject ? [] :
        [JSONPatch{op: "replace", path: "/spec/schedulerName", value: "kallot"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata: {name: kallot-routing}
spec: {policyName: kallot-routing}
