package integration

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/kallot/kallot/scheduler/internal/testcluster"
)

var crdResource = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}

func parseObject(t *testing.T, text string) *unstructured.Unstructured {
	object := new(unstructured.Unstructured)
	require.NoError(t, yaml.Unmarshal([]byte(text), object))
	return object
}

func formatNestedField(t *testing.T, object *unstructured.Unstructured, path string) string {
	value, _, err := unstructured.NestedFieldNoCopy(object.Object, strings.Split(path, ".")...)
	require.NoError(t, err)
	return fmt.Sprint(value)
}

// TestCRDsMatchOriginalProjects checks the properties on which the clients of Koordinator,
// Katalyst and the topology exporters depend. Objects are created with strict validation.
func TestCRDsMatchOriginalProjects(t *testing.T) {
	c := testcluster.New(t)
	for name, expected := range map[string]string{
		"elasticquotas.scheduling.sigs.k8s.io":                   "v1alpha1 storage",
		"podgroups.scheduling.sigs.k8s.io":                       "v1alpha1 storage",
		"devices.scheduling.koordinator.sh":                      "v1alpha1 storage",
		"reservations.scheduling.koordinator.sh":                 "v1alpha1 storage status",
		"clusternetworktopologies.scheduling.koordinator.sh":     "v1alpha1 storage status",
		"topologies.kueue.x-k8s.io":                              "v1beta1 v1beta2 storage",
		"nodemetrics.slo.koordinator.sh":                         "v1alpha1 storage status",
		"noderesourcetopologies.topology.node.k8s.io":            "v1alpha1 v1alpha2 storage",
		"customnoderesources.node.katalyst.kubewharf.io":         "v1alpha1 storage status",
		"nodeovercommitconfigs.overcommit.katalyst.kubewharf.io": "v1alpha1 storage status",
	} {
		crd, err := c.Dynamic.Resource(crdResource).Get(t.Context(), name, metav1.GetOptions{})
		require.NoError(t, err)
		versions, _, _ := unstructured.NestedSlice(crd.Object, "spec", "versions")
		var properties []string
		for _, item := range versions {
			version := item.(map[string]any)
			properties = append(properties, version["name"].(string))
			if version["storage"] == true {
				properties = append(properties, "storage")
			}
			if version["subresources"] != nil {
				properties = append(properties, "status")
			}
		}
		assert.Equal(t, expected, strings.Join(properties, " "), name)
	}

	const koordinator, katalystNode = "scheduling.koordinator.sh/v1alpha1", "node.katalyst.kubewharf.io/v1alpha1"
	for i, test := range []struct{ apiVersion, kind, fields, path, expected string }{
		{koordinator, "Reservation", "spec: {template: {}, owners: [{object: {name: a}}]}", "spec.ttl", "24h"},
		{koordinator, "Reservation", "spec: {template: {}, owners: [{object: {name: a}}]}", "spec.allocateOnce", "true"},
		{koordinator, "Device", "spec: {devices: [{minor: 0}]}", "spec.devices", "[map[health:false minor:0]]"},
		{"scheduling.sigs.k8s.io/v1alpha1", "PodGroup", "spec: {minMember: 0}", "spec.minMember", "0"},
		{"topology.node.k8s.io/v1alpha2", "NodeResourceTopology", "attributes: [{name: a, value: b}], zones: []", "attributes", "[map[name:a value:b]]"},
		{katalystNode, "CustomNodeResource", "status: {topologyZone: []}", "status", "map[topologyPolicy:none topologyZone:[]]"},
		{"overcommit.katalyst.kubewharf.io/v1alpha1", "NodeOvercommitConfig", "spec: {enableDynamicOvercommit: true}", "spec.enableDynamicOvercommit", "true"},
	} {
		object := parseObject(t, fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: object-%d}, %s}", test.apiVersion, test.kind, i, test.fields))
		c.Create(object)
		assert.Equal(t, test.expected, formatNestedField(t, object, test.path), "%s %s", test.kind, test.path)
	}
}

// TestMissingCRDs starts the scheduler without CRDs, and installs and then deletes the
// ElasticQuota CRD while it runs.
func TestMissingCRDs(t *testing.T) {
	const idleMessage = `is idle until it is" plugin="ElasticQuota"`
	c := testcluster.NewWithoutManifests(t)
	c.CreateFromFiles("deploy/*rbac.yaml")
	scheduler := c.StartScheduler()
	first := newPodInQuota("team", "first", "cpu=1")
	c.Create(testcluster.NewNode("node"), first)
	c.WaitUntilBound(first)

	c.CreateFromFiles("crds/*elasticquotas.yaml")
	team := newQuota("team", "cpu=0", "cpu=1")
	c.Create(team)
	waitForQuotaCPUUsage(c, team, 1)
	second := newPodInQuota("team", "second", "cpu=1")
	c.Create(second)
	c.WaitUntilUnschedulable(second, "team")
	assert.Equal(t, 1, strings.Count(scheduler.ReadLog(), idleMessage))

	c.Delete(c.ReadManifests("crds/*elasticquotas.yaml")...)
	c.WaitUntilBound(second)
	c.WaitUntil(func() error {
		if count := strings.Count(scheduler.ReadLog(), idleMessage); count != 2 {
			return fmt.Errorf("the log has the idle message %d times, expected 2", count)
		}
		return nil
	})
}

func TestInstallCRDsDoesNotUpdateExistingCRDs(t *testing.T) {
	if _, err := exec.LookPath("kubectl"); err != nil {
		t.Skip("needs kubectl")
	}
	c := testcluster.NewWithoutManifests(t)
	c.CreateFromYAML(formatSchemalessCRDManifest("scheduling.koordinator.sh", "v1alpha1", "devices", "Device"))
	output, err := exec.CommandContext(t.Context(), testcluster.GetModuleFilePath("install-crds"), "--kubeconfig", c.GetKubeconfigPath(), "--cache-dir", t.TempDir()).CombinedOutput()
	require.NoError(t, err, "%s", output)

	list, err := c.Dynamic.Resource(crdResource).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	assert.Len(t, list.Items, len(c.ReadManifests("crds/*.yaml")))
	for _, crd := range list.Items {
		assert.EqualValues(t, 1, crd.GetGeneration(), "%s has been updated", crd.GetName())
	}
}

// formatSchemalessCRDManifest returns the manifest of a cluster-scoped CRD that accepts any field.
func formatSchemalessCRDManifest(group, version, plural, kind string) string {
	return fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: %[3]s.%[1]s
  annotations: {api-approved.kubernetes.io: "unapproved, a test"}
spec:
  group: %[1]s
  scope: Cluster
  names: {plural: %[3]s, kind: %[4]s}
  versions:
  - {name: %[2]s, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}`,
		group, version, plural, kind)
}
