package plugins

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/kallot/kallot/placement"
)

// ErrMissingCRD is wrapped by the error of [Overcommitter.Run] for a custom resource that
// the API server does not serve. The plugins of a [Set] wait for their CRDs instead.
var ErrMissingCRD = errors.New("the CustomResourceDefinition is not installed")

// A customResourceCacheFactory creates the caches of a CRD.
type customResourceCacheFactory struct{ placement.WatchedResource }

// newObject cannot panic, because the registry has checked the type of NewObject.
func (k *customResourceCacheFactory) newObject() apiObject { return k.NewObject().(apiObject) }

func newCustomResourceCacheFactory[T any, P interface {
	*T
	apiObject
}](plural string, versions ...schema.GroupVersion) *customResourceCacheFactory {
	return &customResourceCacheFactory{placement.NewWatchedResource[T, P](plural, versions...)}
}

// A customResourceCache has one informer for each API group of a customResourceCacheFactory. The
// informer of a group is empty while its CRD is not installed.
type customResourceCache struct {
	*customResourceCacheFactory
	client              dynamic.Interface
	listWatchers        []*customResourceListWatcher
	informers           []cache.SharedIndexInformer // one for each element of listWatchers
	logger              klog.Logger
	hasLoggedMissingCRD atomic.Bool // whether the absence of the CRD has been logged
}

// newCache returns a cache whose informers are not running yet. It fails if a permission
// to list is missing, but not if a CRD is.
func (k *customResourceCacheFactory) newCache(ctx context.Context, client dynamic.Interface) (*customResourceCache, error) {
	c := &customResourceCache{customResourceCacheFactory: k, client: client, logger: klog.FromContext(ctx)}
	listWatcherByGroup := map[string]*customResourceListWatcher{} // all versions of a group serve the same objects
	for _, version := range k.Versions {
		listWatcher := listWatcherByGroup[version.Group]
		if listWatcher == nil {
			listWatcher = &customResourceListWatcher{client: client, onServedVersionUpdate: c.logCRDChange}
			listWatcherByGroup[version.Group] = listWatcher
			c.listWatchers = append(c.listWatchers, listWatcher)
		}
		listWatcher.versions = append(listWatcher.versions, version.WithResource(k.Plural))
	}
	for _, listWatcher := range c.listWatchers {
		servedVersion, err := listWatcher.findServedVersion(ctx)
		if err != nil {
			return nil, err
		}
		listWatcher.servedVersion.Store(servedVersion)
		informer := listWatcher.newInformer()
		if err := informer.SetTransform(k.decodeObject); err != nil {
			return nil, err
		}
		c.informers = append(c.informers, informer)
	}
	return c, nil
}

func (c *customResourceCache) hasCRD() bool {
	return slices.ContainsFunc(c.listWatchers, func(listWatcher *customResourceListWatcher) bool { return listWatcher.servedVersion.Load() != nil })
}

// formatCRDNames returns the names of the CRDs, of which one is sufficient.
func (c *customResourceCache) formatCRDNames() string {
	names := make([]string, len(c.listWatchers))
	for i, listWatcher := range c.listWatchers {
		names[i] = listWatcher.versions[0].GroupResource().String()
	}
	return strings.Join(names, " or ")
}

// requireCRD returns an error that wraps ErrMissingCRD if no API group serves the resource.
func (c *customResourceCache) requireCRD() error {
	if !c.hasCRD() {
		return fmt.Errorf("%s: %w", c.formatCRDNames(), ErrMissingCRD)
	}
	return nil
}

// logCRDChange logs the absence of the CRD once, and then its installation.
func (c *customResourceCache) logCRDChange() {
	isCRDMissing := !c.hasCRD()
	switch {
	case c.hasLoggedMissingCRD.Swap(isCRDMissing) == isCRDMissing:
	case isCRDMissing:
		c.logger.Info("The CRD is not installed, so its informer is idle until it is", "crd", c.formatCRDNames())
	default:
		c.logger.Info("The CRD has been installed", "crd", c.formatCRDNames())
	}
}

// decodeObject is the informer transform that converts one object to its Go type. A typed
// client would fail the whole list if one object were malformed.
func (k *customResourceCacheFactory) decodeObject(informerObject any) (any, error) {
	raw, ok := informerObject.(*unstructured.Unstructured)
	if !ok {
		return informerObject, nil
	}
	raw.SetManagedFields(nil)
	obj := k.newObject()
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, obj); err != nil {
		klog.Background().Error(err, "Cannot decode an object", "kind", raw.GetKind(), "object", klog.KObj(raw))
		obj = k.newObject()
		obj.GetObjectKind().SetGroupVersionKind(raw.GroupVersionKind())
		obj.SetNamespace(raw.GetNamespace())
		obj.SetName(raw.GetName())
		obj.SetUID(raw.GetUID())
		obj.SetResourceVersion(raw.GetResourceVersion())
		return malformedObject{obj}, nil
	}
	return obj, nil
}

// startInformers subscribes handler to the informers and runs them until ctx is canceled.
func (c *customResourceCache) startInformers(ctx context.Context, handler *eventHandler) error {
	for _, informer := range c.informers {
		if err := handler.subscribeTo(informer); err != nil {
			return err
		}
		go informer.RunWithContext(ctx)
	}
	return nil
}
