# The test cluster has no provisioner. Like a new disk, this folder belongs to root at first.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: cagekit
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 50Gi}
  local: {path: /var/lib/server-volume}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node1]}]
