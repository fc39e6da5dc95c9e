# One broker as three replicas, for Kubernetes 1.28 and later. docs/deployment.md says how to make its Secret.
apiVersion: v1
kind: Service
metadata:
  name: metaq
spec:
  clusterIP: None
  # A replica has to be reached in order to catch up, and only then is it ready.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: metaq
  ports:
    - { name: broker, port: 8123 }
    - { name: kafka, port: 9092 }
    - { name: http, port: 8120 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: metaq
spec:
  # Sends need two of the three.
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: metaq
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: metaq
spec:
  serviceName: metaq
  replicas: 3
  # After an outage, the first pod may have to wait for a later one that was in sync. Updates still go one at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: metaq
  template:
    metadata:
      labels:
        app.kubernetes.io/name: metaq
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: metaq
      containers:
        - name: metaq
          # Build it from the Dockerfile, and push it to a registry of your own.
          image: registry.example.com/metaq:0.1.0
          args:
            - broker
            - --config=/etc/metaq/server.ini
            - --set=replicaId=$(POD_INDEX)
            - --set=hostName=$(POD_NAME).metaq.$(POD_NAMESPACE).svc
          env:
            - name: POD_INDEX
              valueFrom:
                fieldRef: { fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']" }
            - name: POD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: { fieldPath: metadata.namespace }
          ports:
            - { name: broker, containerPort: 8123 }
            - { name: kafka, containerPort: 9092 }
            - { name: http, containerPort: 8120 }
          # It answers during recovery and while ZooKeeper is away, so neither gets a pod restarted.
          livenessProbe:
            httpGet: { scheme: HTTPS, port: http, path: /healthz }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # Ready means in sync, so an update or an eviction waits until the last replica has caught up.
          readinessProbe:
            httpGet: { scheme: HTTPS, port: http, path: /readyz }
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            requests: { cpu: "1", memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/metaq/data }
            - { name: settings, mountPath: /etc/metaq, readOnly: true }
      volumes:
        - name: settings
          secret: { secretName: metaq, defaultMode: 288 } # 0440
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 100Gi }
