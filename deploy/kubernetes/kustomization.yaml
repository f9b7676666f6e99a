# Set the image, the brokers and the store below, and create the secret as docs/deploying.md shows.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: cobuy

resources:
  - namespace.yaml
  - ingest.yaml
  - serve.yaml
  - train.yaml

images:
  - name: cobuy
    newName: registry.example.com/cobuy
    newTag: 0.1.0

configMapGenerator:
  - name: cobuy
    literals:
      - COBUY_BROKERS=kafka.example.com:9092
      - COBUY_STORE=s3://example-bucket/cobuy

labels:
  - pairs:
      app.kubernetes.io/name: cobuy
    includeSelectors: true
