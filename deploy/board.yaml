apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: board
  namespace: conveyor
spec:
  # SQLite needs a block volume. A network file system can corrupt it.
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: board
  namespace: conveyor
spec:
  selector: {app.kubernetes.io/name: conveyor-board}
  ports:
    - {name: http, port: 7411, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: board
  namespace: conveyor
spec:
  # Never two at once. Pods work on while it is away.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: conveyor-board}
  template:
    metadata:
      labels: {app.kubernetes.io/name: conveyor-board}
    spec:
      serviceAccountName: board
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: board
          image: conveyor-agent
          args:
            - serve
            - --listen=0.0.0.0:7411
            - --repo=$(REPO)
            - --launcher=kubernetes
            - --namespace=conveyor-pods
            - --image=$(POD_IMAGE)
            - --pod-template=/etc/conveyor/pod.yaml
            - --board-url=http://board.conveyor.svc:7411
            - --max-pods=20
          # The forge's token, the model's, and any other setting.
          envFrom:
            - secretRef: {name: board}
          env:
            - name: REPO
              valueFrom: {secretKeyRef: {name: board, key: REPO}}
            # Required, or the board would make one and print it to its log.
            - name: CONVEYOR_PROJECT_TOKEN
              valueFrom: {secretKeyRef: {name: board, key: CONVEYOR_PROJECT_TOKEN}}
            - {name: POD_IMAGE, value: conveyor-agent}
            - {name: CONVEYOR_STATE_DIR, value: /data/state}
            - {name: CONVEYOR_LOG_FORMAT, value: json}
          ports:
            - {name: http, containerPort: 7411}
          # It clones the repository before it listens.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 600
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 10
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: pod-template, mountPath: /etc/conveyor, readOnly: true}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: board}
        - name: tmp
          emptyDir: {}
        - name: pod-template
          configMap: {name: pod-template}
