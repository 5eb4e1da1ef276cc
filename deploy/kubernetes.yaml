# docs/deploy.md has the steps. It needs the secret `nlpaudit`, with the entries `ledger-url` and
# `watermark-key`, and the volume claim `nlpaudit-model`, which holds what `audit export` wrote.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nlpaudit
spec:
  replicas: 2
  selector:
    matchLabels: {app: nlpaudit}
  strategy:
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
      containers:
        - name: audit
          image: nlpaudit
          imagePullPolicy: IfNotPresent
          args: [serve, /model, --host, 0.0.0.0, --require-defences]
          env:
            - {name: AUDIT_LEDGER_FILE, value: /secrets/ledger-url}
            - {name: AUDIT_WATERMARK_KEY_FILE, value: /secrets/watermark-key}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /live, port: http}
            failureThreshold: 30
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
            requests: {cpu: "2", memory: 1Gi}
            limits: {cpu: "2", memory: 2Gi}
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
          emptyDir: {medium: Memory, sizeLimit: 128Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: nlpaudit
spec:
  selector: {app: nlpaudit}
  ports:
    - {name: http, port: 80, targetPort: http}
