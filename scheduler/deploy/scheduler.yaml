# The ConfigMap is made from config.yaml, and the image from cmd/kallot-scheduler/Dockerfile.
apiVersion: apps/v1
kind: Deployment
metadata: {name: kallot-scheduler, namespace: kube-system}
spec:
  replicas: 2 # a leader and a standby, since routed pods wait while no replica runs
  selector:
    matchLabels: {app.kubernetes.io/name: kallot-scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kallot-scheduler}
    spec:
      serviceAccountName: kallot-scheduler
      priorityClassName: system-cluster-critical
      tolerations:
      - {key: CriticalAddonsOnly, operator: Exists}
      - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: kallot-scheduler}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: scheduler
        image: kallot-scheduler:dev
        args: [--config=/etc/kallot/config.yaml]
        resources:
          requests: {cpu: 200m, memory: 256Mi}
        livenessProbe:
          httpGet: {path: /livez, port: 10259, scheme: HTTPS}
          initialDelaySeconds: 15
        readinessProbe:
          # A standby starts no informers. If that made it unready, no rolling update would end.
          httpGet: {path: "/readyz?exclude=sched-handler-sync", port: 10259, scheme: HTTPS}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: config, mountPath: /etc/kallot, readOnly: true}
      volumes:
      - name: config
        configMap: {name: kallot-scheduler}
