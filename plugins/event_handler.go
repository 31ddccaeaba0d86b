package plugins

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// An apiObject is a Kubernetes object as an informer delivers it.
type apiObject interface {
	runtime.Object
	metav1.Object
}

// An eventHandler is a cache.ResourceEventHandler that maps events to setObject and
// removeObject.
type eventHandler struct {
	setObject    func(apiObject) error
	removeObject func(apiObject)
	syncCheckers []cache.DoneChecker
}

// subscribeTo registers the handler with informer. An invalid object is logged and
// skipped, so that it does not block the events of other objects.
func (h *eventHandler) subscribeTo(informer cache.SharedInformer) error {
	registration, err := informer.AddEventHandler(h)
	if err == nil {
		h.syncCheckers = append(h.syncCheckers, registration.HasSyncedChecker())
	}
	return err
}

// waitForSync blocks until the initial list of every subscribed informer has been handled.
func (h *eventHandler) waitForSync(ctx context.Context) error {
	if !cache.WaitFor(ctx, "", h.syncCheckers...) {
		return context.Cause(ctx)
	}
	return nil
}

func (h *eventHandler) OnAdd(informerObject any, _ bool) {
	if _, isMalformed := informerObject.(malformedObject); isMalformed {
		return // the last valid version stays in effect
	}
	if obj, ok := informerObject.(apiObject); ok {
		logIfInvalid(obj, h.setObject(obj))
	}
}

// logIfInvalid logs err unless it is nil.
func logIfInvalid(obj apiObject, err error) {
	if err != nil {
		klog.Background().Error(err, "Ignoring an invalid object", "object", klog.KObj(obj))
	}
}

func (h *eventHandler) OnUpdate(before, after any) {
	// After a relist, an informer reports a deleted and recreated object as an update.
	old, hadOld := before.(apiObject)
	if obj, ok := after.(apiObject); ok && hadOld && obj.GetUID() != old.GetUID() {
		h.OnDelete(old)
	}
	h.OnAdd(after, false)
}

func (h *eventHandler) OnDelete(informerObject any) {
	switch event := informerObject.(type) {
	case cache.DeletedFinalStateUnknown:
		h.OnDelete(event.Obj)
	case malformedObject:
		h.removeObject(event.apiObject)
	case apiObject:
		h.removeObject(event)
	}
}

// A malformedObject replaces a custom object that cannot be decoded into its Go type. Only
// its kind, namespace, name, UID and resourceVersion are set.
type malformedObject struct{ apiObject }
