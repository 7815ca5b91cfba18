# See docs/guides/production.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: bramka
# On GKE with Workload Identity, add gke-identity.yaml.
resources: [settings.yaml, worker.yaml, inbox.yaml, network.yaml]
images:
  - name: bramka-app
    newName: bramka-app # Where you pushed the image.
    newTag: "0.1.0"
