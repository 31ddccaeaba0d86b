package main

import (
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/kallot/kallot/manifest"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
)

// clusterFlags are the flags of the commands that simulate a cluster.
type clusterFlags struct{ configPath, now string }

func addClusterFlags(cmd *cobra.Command) *clusterFlags {
	flags := new(clusterFlags)
	cmd.Flags().StringVar(&flags.configPath, "config", "", "a KubeSchedulerConfiguration, a Policy, or a ConfigMap with either")
	cmd.Flags().StringVar(&flags.now, "now", "", "the present, in RFC 3339 (default: the newest timestamp in the files)")
	return flags
}

// expandWorkloads adds the pods that the controllers of the workloads would still create.
func (in *commandInput) expandWorkloads() (err error) {
	in.objects, err = manifest.ExpandWorkloads(in.objects, func(err error) { in.printWarning(err.Error()) })
	return err
}

// loadCluster returns the cluster of the input, and its pending pods.
func (f clusterFlags) loadCluster(in commandInput) (*placement.Cluster, []*corev1.Pod, error) {
	now, err := f.getCurrentTime(in.objects)
	if err != nil {
		return nil, nil, err
	}
	profile, err := f.compileProfile(rules.NewRegistry(in.features))
	if err != nil {
		return nil, nil, err
	}
	for _, warning := range profile.Warnings() {
		in.printWarning(f.configPath + ": " + warning)
	}
	cluster, err := placement.NewCluster(profile)
	if err != nil {
		return nil, nil, err
	}
	nodeMetrics, err := manifest.SampledReports(in.objects)
	if err != nil {
		return nil, nil, err
	}
	objects := slices.Clip(addNodesFromSlicesIfNone(in))
	for _, nodeMetric := range nodeMetrics {
		objects = append(objects, nodeMetric)
	}
	pending, err := cluster.Load(objects, now)
	if err == nil {
		warnOfMissingObjects(in, cluster)
	}
	return cluster, pending, err
}

func (f clusterFlags) getCurrentTime(objects []runtime.Object) (time.Time, error) {
	if f.now == "" {
		return manifest.NewestTimestamp(objects), nil
	}
	now, err := time.Parse(time.RFC3339, f.now)
	if err != nil {
		return now, fmt.Errorf("--now: must be a time such as 2027-01-02T15:04:05Z, not %q", f.now)
	}
	return now, nil
}

func (f clusterFlags) compileProfile(registry *placement.Registry) (*placement.Profile, error) {
	if f.configPath == "" {
		return registry.CompileProvider(placement.DefaultProvider)
	}
	file, err := os.Open(f.configPath)
	if err != nil {
		return nil, fmt.Errorf("--config: %w", err)
	}
	defer file.Close()
	profile, err := registry.CompileFile(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.configPath, err)
	}
	return profile, nil
}

// addNodesFromSlicesIfNone returns in.objects. If they include no Node, it adds the nodes that
// ResourceSlices name. Their size is unknown, so every resource that no DeviceClass
// provides is unlimited.
func addNodesFromSlicesIfNone(in commandInput) []runtime.Object {
	if nodes := manifest.Of[*corev1.Node](in.objects); len(nodes) > 0 {
		if index := slices.IndexFunc(nodes, func(n *corev1.Node) bool { return n.Status.Allocatable.Pods().IsZero() }); index >= 0 {
			in.printWarning("node " + nodes[index].Name + " takes no pods: status.allocatable has none")
		}
		return in.objects
	}
	unlimited := resource.MustParse("1Pi")
	allocatable := corev1.ResourceList{corev1.ResourcePods: unlimited}
	for _, pod := range manifest.Of[*corev1.Pod](in.objects) {
		// On Kubernetes 1.37, PodRequests can add the overhead to a pod-level request in place.
		for name := range resourcehelper.PodRequests(pod.DeepCopy(), resourcehelper.PodResourcesOptions{}) {
			allocatable[name] = unlimited
		}
	}
	for _, class := range manifest.Of[*resourceapi.DeviceClass](in.objects) { // the slices limit these resources
		delete(allocatable, corev1.ResourceName(resourceapi.ResourceDeviceClassPrefix+class.Name))
		if name := class.Spec.ExtendedResourceName; name != nil {
			delete(allocatable, corev1.ResourceName(*name))
		}
	}
	objects := slices.Clone(in.objects)
	for _, node := range manifest.Nodes(in.objects) {
		node.Status.Allocatable = allocatable
		objects = append(objects, node)
	}
	if len(allocatable) > 1 && len(objects) > len(in.objects) {
		in.printWarning("there are no Node objects, so resource requests are assumed to fit")
	}
	return objects
}
