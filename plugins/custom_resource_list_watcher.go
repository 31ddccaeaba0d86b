package plugins

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
)

// crdPollPeriod is the interval between probes for a CRD that is not installed.
const crdPollPeriod = 10 * time.Second

// A customResourceListWatcher lists and watches a custom resource in one API group, through the first
// served version. A resource without a CRD is an empty list, so that one informer
// continues across the installation, replacement and deletion of the CRD.
type customResourceListWatcher struct {
	client   dynamic.Interface
	versions []schema.GroupVersionResource // in order of preference
	// servedVersion points to the element of versions that was last listed, or is nil without a CRD.
	servedVersion atomic.Pointer[schema.GroupVersionResource]
	// onServedVersionUpdate is called after each update of servedVersion.
	onServedVersionUpdate func()
}

func (s *customResourceListWatcher) newInformer() cache.SharedIndexInformer {
	listWatch := &cache.ListWatch{ListWithContextFunc: s.listObjects, WatchFuncWithContext: s.watchObjects}
	return cache.NewSharedIndexInformerWithOptions(cache.ToListWatcherWithWatchListSemantics(listWatch, s), &unstructured.Unstructured{},
		cache.SharedIndexInformerOptions{ObjectDescription: s.versions[0].GroupResource().String()})
}

// IsWatchListSemanticsUnSupported makes the informer call listObjects, which selects the
// version, instead of streaming its initial list through a watch.
func (*customResourceListWatcher) IsWatchListSemanticsUnSupported() bool { return true }

// listFromFirstServedVersion returns a nil version and an empty list if no version is served.
func (s *customResourceListWatcher) listFromFirstServedVersion(ctx context.Context, options metav1.ListOptions) (*schema.GroupVersionResource, *unstructured.UnstructuredList, error) {
	for i, version := range s.versions {
		list, err := s.client.Resource(version).List(ctx, options)
		if err == nil {
			return &s.versions[i], list, nil
		}
		if !apierrors.IsNotFound(err) {
			return nil, nil, fmt.Errorf("listing %s: %w", version.GroupResource(), err)
		}
	}
	return nil, new(unstructured.UnstructuredList), nil
}

// findServedVersion returns the first served version, or nil. It probes with List instead
// of discovery, so that it also detects a missing permission.
func (s *customResourceListWatcher) findServedVersion(ctx context.Context) (*schema.GroupVersionResource, error) {
	version, _, err := s.listFromFirstServedVersion(ctx, metav1.ListOptions{Limit: 1})
	return version, err
}

func (s *customResourceListWatcher) listObjects(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	version, list, err := s.listFromFirstServedVersion(ctx, options)
	if err != nil {
		return nil, err
	}
	s.servedVersion.Store(version)
	s.onServedVersionUpdate()
	return list, nil
}

// watchObjects watches the listed version, or blocks while there is no CRD. If the served
// version has changed it returns an Expired error, after which the informer lists again.
func (s *customResourceListWatcher) watchObjects(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	listedVersion := s.servedVersion.Load()
	var currentVersion *schema.GroupVersionResource
	err := wait.PollUntilContextCancel(ctx, crdPollPeriod, listedVersion != nil, func(ctx context.Context) (done bool, err error) {
		currentVersion, err = s.findServedVersion(ctx)
		return currentVersion != nil || listedVersion != nil, err
	})
	switch {
	case ctx.Err() != nil:
		return watch.NewEmptyWatch(), nil // the informer would log an error
	case err != nil:
		return nil, err
	case currentVersion != listedVersion:
		return nil, apierrors.NewResourceExpired("the served version has changed")
	}
	return s.client.Resource(*listedVersion).Watch(ctx, options)
}
