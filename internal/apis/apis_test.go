package apis_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/loadaware"
	"github.com/kallot/kallot/numa"
	"github.com/kallot/kallot/overcommit"
	"github.com/kallot/kallot/overcommit/agent"
	"github.com/kallot/kallot/quota"
	"github.com/kallot/kallot/reservation"
)

func TestAllKindsShareOneScheme(t *testing.T) {
	scheme, builder := runtime.NewScheme(), runtime.NewSchemeBuilder(
		deviceshare.AddToScheme, gang.AddToScheme, loadaware.AddToScheme, numa.AddToScheme,
		overcommit.AddToScheme, agent.AddToScheme, quota.AddToScheme, reservation.AddToScheme,
	)
	require.NoError(t, builder.AddToScheme(scheme))
	for version, kinds := range map[string][]string{
		"scheduling.koordinator.sh/v1alpha1":        {"Device", "Reservation"},
		"scheduling.sigs.k8s.io/v1alpha1":           {"ElasticQuota", "PodGroup"},
		"scheduling.x-k8s.io/v1alpha1":              {"ElasticQuota", "PodGroup"},
		"slo.koordinator.sh/v1alpha1":               {"NodeMetric"},
		"topology.node.k8s.io/v1alpha1":             {"NodeResourceTopology"},
		"topology.node.k8s.io/v1alpha2":             {"NodeResourceTopology"},
		"overcommit.katalyst.kubewharf.io/v1alpha1": {"NodeOvercommitConfig"},
		"node.katalyst.kubewharf.io/v1alpha1":       {"CustomNodeResource"},
	} {
		for _, kind := range kinds {
			for _, name := range []string{kind, kind + "List", "ListOptions"} {
				assert.True(t, scheme.Recognizes(schema.FromAPIVersionAndKind(version, name)), "%s %s", version, name)
			}
		}
	}
}
