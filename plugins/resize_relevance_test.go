//go:build !kube137

package plugins

import fwk "k8s.io/kube-scheduler/framework"

var (
	_ fwk.RelevancePlugin = (*rulePlugin)(nil)
	_ fwk.RelevancePlugin = (*coschedulingPlugin)(nil)
)
