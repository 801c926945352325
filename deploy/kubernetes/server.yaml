# cagekit's server. Apply it through kustomization.yaml, which adds its image and its ConfigMap.
#
# It has a namespace of its own, because its Role lets it enter every pod in the sandboxes' one.
apiVersion: v1
kind: Namespace
metadata:
  name: cagekit-server
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cagekit
  namespace: cagekit-server
---
# The server's only permissions are those of the Role in sandboxes.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cagekit-server
  namespace: cagekit
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: cagekit
subjects:
  - kind: ServiceAccount
    name: cagekit
    namespace: cagekit-server
---
# This volume holds the snapshots and the audit log.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: cagekit
  namespace: cagekit-server
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 50Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: cagekit
  namespace: cagekit-server
  labels: {app.kubernetes.io/name: cagekit}
spec:
  selector: {app.kubernetes.io/name: cagekit}
  ports:
    - {name: https, port: 8700, targetPort: https}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cagekit
  namespace: cagekit-server
spec:
  # A sandbox belongs to the process that started it, so a second replica would answer 404 for it.
  # For the same reason, an update stops the old pod before it starts the new one.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: cagekit}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cagekit}
      annotations:
        # Moving this pod would end every sandbox.
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    spec:
      serviceAccountName: cagekit
      # The Service would otherwise add variables such as CAGEKIT_PORT, and cagekit reads that prefix.
      enableServiceLinks: false
      # The server gives requests 10 seconds to finish, and then deletes the sandboxes' pods.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # Without this, each start would give the group access to every stored file.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: cagekit
          args:
            - serve
            - --listen=0.0.0.0
            - --config=/etc/cagekit/policy.toml
            - --tenants=/etc/cagekit/tenants.toml
            - --data=/var/lib/cagekit/data
            - --tls-cert=/etc/cagekit-tls/tls.crt
            - --tls-key=/etc/cagekit-tls/tls.key
            # Add each further name by which clients reach the server.
            - --allow-host=cagekit.cagekit-server.svc
            - --allow-host=cagekit.cagekit-server.svc.cluster.local
            - --max-memory=32GiB
          envFrom:
            - secretRef: {name: cagekit}
          ports:
            - {name: https, containerPort: 8700}
          startupProbe:
            httpGet: &health {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: *health
            timeoutSeconds: 5
          # A restart ends every sandbox, so this probe waits for a minute of failures.
          livenessProbe:
            httpGet: *health
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/cagekit, readOnly: true}
            - {name: tls, mountPath: /etc/cagekit-tls, readOnly: true}
            - {name: data, mountPath: /var/lib/cagekit}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: cagekit}
        - name: tls
          secret: {secretName: cagekit-tls, defaultMode: 0440}
        - name: data
          persistentVolumeClaim: {claimName: cagekit}
        - name: tmp
          emptyDir: {}
