# cagekit's server, and the namespace for its sandboxes: kubectl apply --kustomize deploy/kubernetes
# docs/deploying.md says how to make the two Secrets that the server needs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [sandboxes.yaml, server.yaml]

# Name the image that you built from deploy/Dockerfile, and pushed.
images:
  - {name: cagekit, newName: YOUR_REGISTRY/cagekit, newTag: 0.1.0}

# The ConfigMap's name has a hash of these files, so a change to them restarts the server.
configMapGenerator:
  - name: cagekit
    namespace: cagekit-server
    files: [policy.toml, tenants.toml]
