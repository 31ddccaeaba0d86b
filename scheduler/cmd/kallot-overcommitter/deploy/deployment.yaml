# The Secret holds a certificate for kallot-overcommitter.kube-system.svc.
apiVersion: apps/v1
kind: Deployment
metadata: {name: kallot-overcommitter, namespace: kube-system}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: kallot-overcommitter}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kallot-overcommitter}
    spec:
      serviceAccountName: kallot-overcommitter
      priorityClassName: system-cluster-critical
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: overcommitter
        image: kallot-overcommitter:dev
        args: [-listen=:8443, -cert=/etc/tls/tls.crt, -key=/etc/tls/tls.key]
        resources:
          requests: {cpu: 50m, memory: 128Mi}
        readinessProbe:
          httpGet: {path: /readyz, port: 8443, scheme: HTTPS}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: tls, mountPath: /etc/tls, readOnly: true}
      volumes:
      - name: tls
        secret: {secretName: kallot-overcommitter-tls}
---
apiVersion: v1
kind: Service
metadata: {name: kallot-overcommitter, namespace: kube-system}
spec:
  selector: {app.kubernetes.io/name: kallot-overcommitter}
  ports:
  - {port: 443, targetPort: 8443}
