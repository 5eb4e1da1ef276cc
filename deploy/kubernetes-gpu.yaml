# docs/deploy.md has the steps. It needs the secret `nlpaudit`, with the entries `ledger-url` and
# `watermark-key`, and the volume claim `nlpaudit-model`, which holds what `audit export` wrote.
# Apply this in place of kubernetes.yaml, on a cluster that has NVIDIA's device plugin.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nlpaudit
spec:
  replicas: 2
  selector:
    matchLabels: {app: nlpaudit}
  strategy:
    # A rollout starts a new pod before it stops an old one, so it needs one spare GPU.
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app: nlpaudit}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: audit
          image: nlpaudit-gpu
          imagePullPolicy: IfNotPresent
          # With --device cuda, a pod whose GPU does not work fails, and does not serve on the CPU.
          args: [serve, /model, --host, 0.0.0.0, --require-defences, --device, cuda]
          env:
            - {name: AUDIT_LEDGER_FILE, value: /secrets/ledger-url}
            - {name: AUDIT_WATERMARK_KEY_FILE, value: /secrets/watermark-key}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /live, port: http}
            # This allows 20 minutes, for the warm-up and for a TensorRT build.
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /live, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # Until the service has stopped sending requests here.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {cpu: "4", memory: 8Gi, nvidia.com/gpu: 1}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: model, mountPath: /model, readOnly: true}
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: model
          persistentVolumeClaim: {claimName: nlpaudit-model, readOnly: true}
        - name: secrets
          secret: {secretName: nlpaudit, defaultMode: 288}  # 0440
        - name: scratch
          # This holds the settings, and any engines that TensorRT builds.
          emptyDir: {medium: Memory, sizeLimit: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: nlpaudit
spec:
  selector: {app: nlpaudit}
  ports:
    - {name: http, port: 80, targetPort: http}
