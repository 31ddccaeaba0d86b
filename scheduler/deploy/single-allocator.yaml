# Lets only kallot allocate a ResourceClaim, since the API server does not detect a device
# that is allocated twice. This file sorts after rbac.yaml, so that `kubectl delete` revokes
# kallot's permissions before another scheduler may allocate.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: kallot-single-allocator}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [resource.k8s.io], apiVersions: ["*"], operations: [UPDATE], resources: [resourceclaims/status]}
  matchConditions:
  - name: other-user
    expression: request.userInfo.username != "system:serviceaccount:kube-system:kallot-scheduler"
  validations:
  # An existing allocation is immutable. Deallocation, reservedFor and the device status of
  # drivers are not restricted.
  - expression: '!object.?status.?allocation.hasValue() || oldObject.?status.?allocation.hasValue()'
    reason: Forbidden
    message: only kallot-scheduler may set status.allocation; set the pod's spec.schedulerName to kallot
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: kallot-single-allocator}
spec: {policyName: kallot-single-allocator, validationActions: [Deny]}
