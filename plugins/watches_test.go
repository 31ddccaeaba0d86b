package plugins

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/placement"
)

// A customObject is a user's own Go type for a custom resource.
type customObject struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
}

func (o *customObject) DeepCopyObject() runtime.Object {
	return &customObject{o.TypeMeta, *o.DeepCopy()}
}

// A recordingRule sends the name of each customObject that it receives.
type recordingRule struct{ receivedObjectNames chan string }

func (r recordingRule) Fork() placement.Rule { return r }

func (recordingRule) Remove(*placement.Cluster, runtime.Object) {}

func (r recordingRule) Set(_ *placement.Cluster, obj runtime.Object) error {
	if custom, ok := obj.(*customObject); ok {
		r.receivedObjectNames <- custom.Name
	}
	return nil
}

func (recordingRule) Prepare(context.Context, *placement.Attempt) (placement.Steps, error) {
	return placement.Steps{}, nil
}

func TestCustomRuleReceivesWatchedResource(t *testing.T) {
	registerRule := func(fixture *testFixture) recordingRule {
		rule := recordingRule{make(chan string, 8)}
		require.NoError(fixture.t, fixture.set.registry.RegisterRule(placement.Definition{
			Name:    "Custom",
			New:     func(placement.Setup) (placement.Rule, error) { return rule, nil },
			Watches: []placement.WatchedResource{placement.NewWatchedResource[customObject]("devices", deviceshare.SchemeGroupVersion)},
		}))
		return rule
	}
	runWithFakeClock(t, "served", func(t *testing.T) {
		fixture := newFixture(t)
		rule := registerRule(fixture)
		fixture.UpsertCustomObject("Device", "metadata: {name: first}")
		fixture.startPlugins("Custom")
		fixture.UpsertCustomObject("Device", "metadata: {name: second}")
		fixture.advanceClockAndTakeActivated()
		require.Len(t, rule.receivedObjectNames, 2)
		require.Equal(t, "first", <-rule.receivedObjectNames)
		require.Equal(t, "second", <-rule.receivedObjectNames)
	})
	runWithFakeClock(t, "CRD installed later", func(t *testing.T) {
		fixture := newFixture(t)
		rule := registerRule(fixture)
		installCRD := fixture.RemoveCRD("Device")
		fixture.UpsertCustomObject("Device", "metadata: {name: first}")
		fixture.startPlugins("Custom")
		time.Sleep(time.Minute)
		require.Empty(t, rule.receivedObjectNames)
		installCRD()
		time.Sleep(2 * crdPollPeriod)
		require.Len(t, rule.receivedObjectNames, 1)
	})
}
