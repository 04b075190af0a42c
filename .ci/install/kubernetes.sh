# A Kubernetes API server with its store, and kubectl, which has Kustomize built in.
source "$(dirname "$0")/../common.sh"

from_conda_forge kubernetes kubernetes-server=1.34 kubernetes-client=1.34 etcd=3
expose kubernetes kube-apiserver kubectl etcd
