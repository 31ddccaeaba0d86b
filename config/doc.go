// +k8s:deepcopy-gen=package
// +kubebuilder:skip

// Package config contains the options of the algorithms, which are also the
// arguments of their kube-scheduler plugins. The kinds and YAML names are
// Koordinator's, so an existing configuration carries over.
//
// Each kind has two methods. Default sets unset fields in place and is
// idempotent. Validate changes nothing, accepts unset fields and reports
// every invalid field at once, in a fixed order, each with its YAML path. The zero
// value of each kind is valid and means all defaults.
//
// The algorithms' constructors copy, default and validate their arguments,
// so most callers need neither method. To decode YAML or JSON, use
// [AddToScheme].
package config

//go:generate go run k8s.io/code-generator/cmd/deepcopy-gen@v0.38.0 --output-file zz_generated.deepcopy.go --go-header-file /dev/null .
