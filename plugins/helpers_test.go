package plugins

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/plugintest"
	"github.com/kallot/kallot/placement/rules"
)

// runWithFakeClock runs test as a subtest under synctest. The tests against a real
// scheduler and API server are in scheduler/integration.
func runWithFakeClock(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// A testFixture is a Set in a fake scheduler.
type testFixture struct {
	*plugintest.Scheduler
	t   *testing.T
	set *Set
}

func newFixture(t *testing.T, objects ...runtime.Object) *testFixture {
	return newFixtureOnServer(t, plugintest.NewServer(t, objects...))
}

func newFixtureOnServer(t *testing.T, server *plugintest.Server) *testFixture {
	fixture := &testFixture{plugintest.NewScheduler(server), t, NewSet(rules.NewRegistry(featuregate.Default()))}
	fixture.set.Client = fixture.DynamicClient
	return fixture
}

func (fixture *testFixture) enablePlugin(name, args string) error {
	return fixture.EnablePlugin(fixture.set.Factory(name), args)
}

// startPlugins enables the named plugins with default arguments, and starts all enabled
// plugins.
func (fixture *testFixture) startPlugins(names ...string) *testFixture {
	for _, name := range names {
		require.NoError(fixture.t, fixture.enablePlugin(name, ""))
	}
	fixture.StartAndTakeSnapshot()
	fixture.advanceClockAndTakeActivated()
	return fixture
}

// waitForEvictions returns the names of the evicted pods, after the evictions that
// PostFilter has started.
func (fixture *testFixture) waitForEvictions() []string {
	synctest.Wait()
	return fixture.ListEvictedOrPreemptedPods()
}

// advanceClockAndTakeActivated lets every periodic loop run, and returns the names of the pods that were
// activated since the last call.
func (fixture *testFixture) advanceClockAndTakeActivated() []string {
	time.Sleep(time.Second + time.Millisecond)
	synctest.Wait()
	return fixture.TakeActivatedPodNames()
}

// listRulePluginNames returns the plugins of a profile that keeps DefaultPreemption.
func listRulePluginNames() []string {
	return slices.DeleteFunc(Names(), func(name string) bool { return name == KallotPreemption || name == KallotTopology })
}
