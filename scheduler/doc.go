// Package scheduler is the root of the module that runs kallot in kube-scheduler. It has no
// API: the DRA plugin is package dra, and the commands are in cmd.
//
// The module imports k8s.io/kubernetes 1.37, so build it with -tags kube137.
package scheduler

//go:generate go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.23.0 crd paths=../deviceshare paths=../gang paths=../gang/networktopology paths=../loadaware paths=../numa paths=../overcommit paths=../quota paths=../reservation paths=./internal/crdtypes/... output:crd:dir=crds
