package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/manifest"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
)

// A podSelectionFlags is the value of --pod and --namespace.
type podSelectionFlags struct{ pod, namespace string }

func addPodSelectionFlags(cmd *cobra.Command, podUsage, namespaceUsage string) *podSelectionFlags {
	selection := new(podSelectionFlags)
	cmd.Flags().StringVar(&selection.pod, "pod", "", podUsage+", as NAME or NAMESPACE/NAME")
	cmd.Flags().StringVarP(&selection.namespace, "namespace", "n", "", namespaceUsage)
	return selection
}

func (s *podSelectionFlags) includesNamespace(namespace string) bool {
	return s.namespace == "" || s.namespace == namespace
}

// formatNamespaceSuffix returns the end of a message about the selected objects.
func (s *podSelectionFlags) formatNamespaceSuffix() string {
	if s.namespace == "" {
		return ""
	}
	return fmt.Sprintf(" in namespace %q", s.namespace)
}

// findPendingPod returns the one pod among pending that --pod names.
func (s *podSelectionFlags) findPendingPod(in commandInput, pending []*corev1.Pod) (*corev1.Pod, error) {
	isOtherPod := func(pod *corev1.Pod) bool {
		return !s.includesNamespace(pod.Namespace) || s.pod != pod.Name && s.pod != pod.Namespace+"/"+pod.Name
	}
	matches := slices.DeleteFunc(slices.Clone(pending), isOtherPod)
	switch len(matches) {
	case 1:
		return matches[0], nil
	case 0:
		if nonPendingMatches := slices.DeleteFunc(manifest.Of[*corev1.Pod](in.objects), isOtherPod); len(nonPendingMatches) > 0 {
			return nil, fmt.Errorf("--pod: pod %s/%s is not pending: it has a node, has ended or is being deleted", nonPendingMatches[0].Namespace, nonPendingMatches[0].Name)
		}
		return nil, fmt.Errorf("--pod: the files contain no pod %q%s", s.pod, s.formatNamespaceSuffix())
	}
	return nil, fmt.Errorf("--pod: namespaces %q and %q both have a pending pod %q; select one with --namespace", matches[0].Namespace, matches[1].Namespace, s.pod)
}

// addAndSelectPendingPods returns the selected pods and the other members of their gangs. The rest
// stay pending in cluster, where they count as demand for quotas.
func (s *podSelectionFlags) addAndSelectPendingPods(in commandInput, cluster *placement.Cluster, pending []*corev1.Pod) ([]*corev1.Pod, error) {
	if *s == (podSelectionFlags{}) {
		return pending, nil
	}
	isSelected := func(pod *corev1.Pod) bool { return s.includesNamespace(pod.Namespace) }
	if s.pod != "" {
		named, err := s.findPendingPod(in, pending)
		if err != nil {
			return nil, err
		}
		isSelected = func(pod *corev1.Pod) bool { return pod == named }
	}
	for _, pod := range pending {
		_ = cluster.Set(pod) // Place reports the errors of the selected pods.
	}
	getGroup := func(pod *corev1.Pod) string {
		if grouper, ok := placement.RuleOf[placement.Grouper](cluster); ok && cluster.Pod(pod.UID) != nil {
			return grouper.Group(cluster.Pod(pod.UID))
		}
		return ""
	}
	isSelectedGroup := map[string]bool{}
	for _, pod := range pending {
		if group := getGroup(pod); group != "" && isSelected(pod) {
			isSelectedGroup[group] = true
		}
	}
	return slices.DeleteFunc(pending, func(pod *corev1.Pod) bool { return !isSelected(pod) && !isSelectedGroup[getGroup(pod)] }), nil
}

// explainPodClaims evaluates the unallocated claims of the selected pod together.
func explainPodClaims(ctx context.Context, in commandInput, selection *podSelectionFlags, inventory *allocator.Inventory) (commandReport, error) {
	if err := in.expandWorkloads(); err != nil {
		return commandReport{}, err
	}
	inputWithoutWarnings := in // The warnings are about requests, which explain does not check.
	inputWithoutWarnings.printWarning = func(string) {}
	cluster, pending, err := new(clusterFlags).loadCluster(inputWithoutWarnings)
	if err != nil {
		return commandReport{}, err
	}
	pod, err := selection.findPendingPod(in, pending)
	if err != nil {
		return commandReport{}, err
	}
	claims, err := rules.ListPodClaims(cluster, pod)
	if err != nil {
		return commandReport{}, fmt.Errorf("pod %s/%s: %w", pod.Namespace, pod.Name, err)
	}
	var allocatedNames []string
	claims = slices.DeleteFunc(claims, func(claim *resourceapi.ResourceClaim) bool {
		if claim.Status.Allocation != nil {
			allocatedNames = append(allocatedNames, claim.Name)
		}
		return claim.Status.Allocation != nil
	})
	const advice = `; "kallot place --pod" checks the whole pod`
	if len(allocatedNames) > 0 {
		in.printWarning("the allocated claims " + strings.Join(allocatedNames, ", ") + " are not evaluated" + advice)
	} else if len(claims) == 0 {
		in.printWarning("pod " + pod.Name + " has no claim in spec.resourceClaims" + advice)
	}
	var summary allocator.Summary
	prepared, err := inventory.Prepare(claims)
	if err == nil {
		summary, err = inventory.ExplainNodes(ctx, manifest.Nodes(in.objects), prepared)
	}
	report := buildExplainReport([]claimResult{newClaimResult(&pod.ObjectMeta, summary, err)})
	report.header[0] = "POD"
	return report, nil
}
