# The manifests as they are, with the image that the test built, and a volume for their claim.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../../deploy/kubernetes, volume.yaml]
images:
  - {name: YOUR_REGISTRY/cagekit, newName: localhost/cagekit-test-server, newTag: "1"}
