apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespaces.yaml
  - rbac.yaml
  - board.yaml

# Where you pushed the image. The board and its pods both use it.
images:
  - name: conveyor-agent
    newName: conveyor-agent
    newTag: 0.1.0

configMapGenerator:
  - name: pod-template
    namespace: conveyor
    files: [pod.yaml]

replacements:
  - source: {kind: Deployment, name: board, fieldPath: "spec.template.spec.containers.[name=board].image"}
    targets:
      - select: {kind: Deployment, name: board}
        fieldPaths: ["spec.template.spec.containers.[name=board].env.[name=POD_IMAGE].value"]
