package plugins

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

const (
	// statusSyncPeriod is the interval between comparisons of the cached status with the desired
	// one, and the initial backoff of an object's writes.
	statusSyncPeriod = 500 * time.Millisecond
	// maxStatusBackoff is the maximum backoff of an object's writes.
	maxStatusBackoff = 30 * time.Second
)

// An objectUpdate is the pending changes of one custom object with the status type S. Its
// fields are exported for equality.Semantic.
type objectUpdate[S any] struct {
	Status      *S // replaces the status, unless it is nil
	Annotations map[string]string
	Delete      bool
}

func (u objectUpdate[S]) isEmpty() bool {
	return u.Status == nil && len(u.Annotations) == 0 && !u.Delete
}

// newStatusUpdate returns an update that replaces stored with desired, if they differ.
func newStatusUpdate[S any](stored, desired S) objectUpdate[S] {
	if equality.Semantic.DeepEqual(stored, desired) {
		return objectUpdate[S]{}
	}
	return objectUpdate[S]{Status: &desired}
}

// An objectKey identifies an object in a customResourceCache.
type objectKey struct {
	store cache.Store
	name  cache.ObjectName
}

// A completedWrite is an update that the API server has accepted.
type completedWrite[S any] struct {
	update                                      objectUpdate[S]
	resourceVersionBefore, resourceVersionAfter string // metadata.resourceVersion
}

// A statusWriter updates the objects of one custom resource through a rate-limited
// workqueue. A desired status also depends on time and on other objects, so the queue is
// filled by a periodic comparison in memory instead of by events.
type statusWriter[T apiObject, S any] struct {
	resourceCache *customResourceCache
	// computeUpdate must be safe for concurrent use.
	computeUpdate func(T) objectUpdate[S]
	queue         workqueue.TypedRateLimitingInterface[objectKey]

	mu         sync.Mutex
	lastWrites map[objectKey]completedWrite[S]
}

// startStatusWriter starts workerCount workers, which stop when ctx is canceled. The caller
// must call enqueueOutdatedObjects every statusSyncPeriod.
func startStatusWriter[T apiObject, S any](ctx context.Context, resourceCache *customResourceCache, workerCount int, computeUpdate func(T) objectUpdate[S]) *statusWriter[T, S] {
	w := &statusWriter[T, S]{resourceCache: resourceCache, computeUpdate: computeUpdate, lastWrites: map[objectKey]completedWrite[S]{}}
	w.queue = workqueue.NewTypedRateLimitingQueueWithConfig(
		workqueue.NewTypedItemExponentialFailureRateLimiter[objectKey](statusSyncPeriod, maxStatusBackoff),
		workqueue.TypedRateLimitingQueueConfig[objectKey]{Name: "kallot_" + resourceCache.Plural},
	)
	context.AfterFunc(ctx, w.queue.ShutDown)
	for range workerCount {
		go w.runWorker(ctx)
	}
	return w
}

// runOutdatedObjectScanLoop calls enqueueOutdatedObjects every statusSyncPeriod until ctx is canceled.
func (w *statusWriter[T, S]) runOutdatedObjectScanLoop(ctx context.Context) {
	wait.Until(w.enqueueOutdatedObjects, statusSyncPeriod, ctx.Done())
}

// enqueueOutdatedObjects enqueues the objects that need an update, except those in backoff.
func (w *statusWriter[T, S]) enqueueOutdatedObjects() {
	for _, informer := range w.resourceCache.informers {
		for _, item := range informer.GetStore().List() {
			obj, ok := item.(T)
			if !ok {
				continue
			}
			key := objectKey{informer.GetStore(), cache.MetaObjectToName(obj)}
			if w.queue.NumRequeues(key) == 0 && !w.getPendingUpdate(key, obj).isEmpty() {
				w.queue.Add(key)
			}
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for key := range w.lastWrites {
		if _, exists := w.getObject(key); !exists {
			delete(w.lastWrites, key)
		}
	}
}

func (*statusWriter[T, S]) getObject(key objectKey) (obj T, exists bool) {
	item, _, _ := key.store.GetByKey(key.name.String()) // an informer's store returns no error
	obj, exists = item.(T)
	return obj, exists
}

// getPendingUpdate omits an update that was already written to this version of obj, or
// that produced it. The former means that the cache is behind. The latter means that the
// CRD prunes a field, so that the stored status never equals the desired one.
func (w *statusWriter[T, S]) getPendingUpdate(key objectKey, obj T) objectUpdate[S] {
	update := w.computeUpdate(obj)
	if update.isEmpty() {
		return update
	}
	last, version := w.getLastWrite(key), obj.GetResourceVersion()
	if (version == last.resourceVersionBefore || version == last.resourceVersionAfter) && equality.Semantic.DeepEqual(update, last.update) {
		return objectUpdate[S]{}
	}
	return update
}

func (w *statusWriter[T, S]) getLastWrite(key objectKey) completedWrite[S] {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.lastWrites[key]
}

func (w *statusWriter[T, S]) runWorker(ctx context.Context) {
	for {
		key, isShutDown := w.queue.Get()
		if isShutDown {
			return
		}
		if w.syncObject(ctx, key) {
			w.queue.AddRateLimited(key)
		} else {
			w.queue.Forget(key)
		}
		w.queue.Done(key)
	}
}

// syncObject writes the pending update of key. needsBackoff is true after an error, and
// after a repetition of the last write, which another controller must have reverted.
func (w *statusWriter[T, S]) syncObject(ctx context.Context, key objectKey) (needsBackoff bool) {
	obj, exists := w.getObject(key)
	if !exists {
		return false
	}
	update := w.getPendingUpdate(key, obj)
	if update.isEmpty() {
		return false
	}
	version, err := w.writeUpdate(ctx, obj, update)
	if err != nil {
		logWriteError(ctx, err, "Cannot update an object of "+w.resourceCache.Plural, obj)
		return true
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	isRepetition := equality.Semantic.DeepEqual(update, w.lastWrites[key].update)
	w.lastWrites[key] = completedWrite[S]{update, obj.GetResourceVersion(), version}
	return isRepetition
}

// writeUpdate returns the resulting resourceVersion. The write of a status fails if obj has
// changed since it was read.
func (w *statusWriter[T, S]) writeUpdate(ctx context.Context, obj T, update objectUpdate[S]) (resourceVersion string, err error) {
	apiVersion := obj.GetObjectKind().GroupVersionKind().GroupVersion()
	client := w.resourceCache.client.Resource(apiVersion.WithResource(w.resourceCache.Plural)).Namespace(obj.GetNamespace())
	if update.Delete {
		return "", client.Delete(ctx, obj.GetName(), *metav1.NewPreconditionDeleteOptions(string(obj.GetUID())))
	}
	sendPatch := func(patchType types.PatchType, patch []byte, subresources ...string) error {
		stored, err := client.Patch(ctx, obj.GetName(), patchType, patch, metav1.PatchOptions{}, subresources...)
		if err == nil {
			resourceVersion = stored.GetResourceVersion()
		}
		return err
	}
	if update.Status != nil {
		patch, err := json.Marshal([]jsonPatchOperation{
			{"replace", "/metadata/resourceVersion", obj.GetResourceVersion()},
			{"add", "/status", update.Status},
		})
		if err == nil {
			err = sendPatch(types.JSONPatchType, patch, "status")
		}
		// Without a status subresource, status is a field of the main resource. This is not
		// cached: if the CRD gained the subresource, the patch would be ignored silently.
		if apierrors.IsNotFound(err) {
			err = sendPatch(types.JSONPatchType, patch)
		}
		if err != nil {
			return "", err
		}
	}
	if len(update.Annotations) > 0 {
		err = sendPatch(types.MergePatchType, encodePatch(newAnnotationPatch(obj, update.Annotations)))
	}
	return resourceVersion, err
}
