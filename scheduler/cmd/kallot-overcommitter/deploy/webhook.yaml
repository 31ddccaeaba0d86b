# Set clientConfig.caBundle to the authority that signed the Secret
# kallot-overcommitter-tls, or let cert-manager inject it.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: kallot-overcommitter}
webhooks:
- name: kallot-overcommitter.kube-system.svc
  clientConfig:
    service: {name: kallot-overcommitter, namespace: kube-system, path: /scale}
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}
  admissionReviewVersions: [v1]
  sideEffects: None
  # With Fail, no kubelet could report while the webhook is down. With Ignore, a
  # node that reports meanwhile has its real size until it reports again.
  failurePolicy: Ignore
  timeoutSeconds: 5
