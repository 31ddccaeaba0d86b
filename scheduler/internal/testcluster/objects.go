package testcluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/util/retry"
)

// Object is an API object. One whose kind client-go does not know must have its
// TypeMeta set. One that needs a namespace and has none is in "default".
type Object interface {
	runtime.Object
	metav1.Object
}

// An objectReference identifies an object and has the client for it.
type objectReference struct {
	client dynamic.ResourceInterface
	kind   schema.GroupVersionKind
	name   string
}

// maxParallelRequests is high enough to saturate the API server, and low enough to avoid
// queueing.
const maxParallelRequests = 8

func (c *Cluster) getReference(object Object) (objectReference, error) {
	kind := object.GetObjectKind().GroupVersionKind()
	if kind.Empty() {
		kinds, _, err := scheme.Scheme.ObjectKinds(object)
		if err != nil {
			return objectReference{}, err
		}
		kind = kinds[0]
	}
	mapping, err := c.mapper.RESTMapping(kind.GroupKind(), kind.Version)
	if err != nil {
		return objectReference{}, err
	}
	client := c.Dynamic.Resource(mapping.Resource)
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		return objectReference{client, kind, object.GetName()}, nil
	}
	if object.GetNamespace() == "" {
		object.SetNamespace(metav1.NamespaceDefault)
	}
	return objectReference{client.Namespace(object.GetNamespace()), kind, object.GetName()}, nil
}

func (c *Cluster) mustGetReference(object Object) objectReference {
	c.t.Helper()
	ref, err := c.getReference(object)
	require.NoError(c.t, err)
	return ref
}

// Create creates objects in order, each with its status if it has one, and
// overwrites them with what the server stored.
func (c *Cluster) Create(objects ...Object) {
	c.t.Helper()
	for _, object := range objects {
		require.NoError(c.t, c.createObject(object), "creating %T %s", object, object.GetName())
		if object.GetObjectKind().GroupVersionKind().Kind == "CustomResourceDefinition" {
			c.waitUntilCRDServed(object)
		}
	}
}

// CreateAll is [Cluster.Create] for many objects, in any order.
func CreateAll[T Object](c *Cluster, objects []T) {
	c.t.Helper()
	require.NoError(c.t, forEachInParallel(objects, func(object T) error { return c.createObject(object) }))
}

func forEachInParallel[T any](items []T, do func(T) error) error {
	var group errgroup.Group
	group.SetLimit(maxParallelRequests)
	for _, item := range items {
		group.Go(func() error { return do(item) })
	}
	return group.Wait()
}

func (c *Cluster) createObject(object Object) error {
	ref, err := c.getReference(object)
	if err != nil {
		return err
	}
	requested, err := toUnstructured(object, ref.kind)
	if err != nil {
		return err
	}
	requested.SetResourceVersion("")
	stored, err := ref.client.Create(c.t.Context(), requested, metav1.CreateOptions{FieldValidation: metav1.FieldValidationStrict})
	if ref.kind.Kind == "Namespace" { // Namespaces are never deleted.
		return ignoreError(err, apierrors.IsAlreadyExists)
	}
	if err != nil {
		return err
	}
	ref.name = stored.GetName()
	c.mutex.Lock()
	c.createdObjects = append(c.createdObjects, ref)
	c.mutex.Unlock()
	// Only a node keeps the status that it is created with.
	if status, _ := requested.Object["status"].(map[string]any); len(status) > 0 && ref.kind.Kind != "Node" {
		patch, err := (&unstructured.Unstructured{Object: map[string]any{"status": status}}).MarshalJSON()
		if err != nil {
			return err
		}
		// A kind without the subresource has kept its status already.
		if patched, err := ref.client.Patch(c.t.Context(), ref.name, types.MergePatchType, patch, metav1.PatchOptions{}, "status"); err == nil {
			stored = patched
		} else if !apierrors.IsNotFound(err) {
			return err
		}
	}
	return fromUnstructured(stored, object)
}

// waitUntilCRDServed waits until discovery lists the resource of crd.
func (c *Cluster) waitUntilCRDServed(crd Object) {
	c.t.Helper()
	resource := schema.ParseGroupResource(crd.GetName()).WithVersion("")
	c.WaitUntil(func() error {
		c.mapper.Reset()
		_, err := c.mapper.KindFor(resource)
		return err
	})
}

// Get overwrites object with the stored object of the same name.
func (c *Cluster) Get(object Object) {
	c.t.Helper()
	ref := c.mustGetReference(object)
	stored, err := ref.client.Get(c.t.Context(), ref.name, metav1.GetOptions{})
	require.NoError(c.t, err)
	require.NoError(c.t, fromUnstructured(stored, object))
}

// Update gets object, calls edit to modify it, and stores it or the named subresource. It
// retries after a conflict.
func (c *Cluster) Update(object Object, edit func(), subresource ...string) {
	c.t.Helper()
	ref := c.mustGetReference(object)
	require.NoError(c.t, retry.RetryOnConflict(retry.DefaultRetry, func() error {
		c.Get(object)
		edit()
		requested, err := toUnstructured(object, ref.kind)
		if err == nil {
			_, err = ref.client.Update(c.t.Context(), requested, metav1.UpdateOptions{}, subresource...)
		}
		return err
	}))
}

// Delete deletes objects with no grace period.
func (c *Cluster) Delete(objects ...Object) {
	c.t.Helper()
	for _, object := range objects {
		require.NoError(c.t, c.mustGetReference(object).deleteObject())
	}
}

// deleteObject uses a background context, since it also runs in test cleanup.
func (r objectReference) deleteObject() error {
	return r.client.Delete(context.Background(), r.name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})
}

// forceDelete deletes an object and removes its finalizers.
func (r objectReference) forceDelete() error {
	err := r.deleteObject()
	if err == nil && r.kind.Kind != "CustomResourceDefinition" {
		_, err = r.client.Patch(context.Background(), r.name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
	}
	return ignoreError(err, apierrors.IsNotFound)
}

// deleteTestObjects deletes the objects that the test created, and all pods and claims.
func (c *Cluster) deleteTestObjects() {
	for _, resource := range []schema.GroupVersionResource{
		corev1.SchemeGroupVersion.WithResource("pods"), resourceapi.SchemeGroupVersion.WithResource("resourceclaims"),
	} {
		// The controller may still be creating claims for pods that were just deleted.
		c.WaitUntil(func() error {
			list, err := c.Dynamic.Resource(resource).List(context.Background(), metav1.ListOptions{})
			if err != nil || len(list.Items) == 0 {
				return err
			}
			return errors.Join(fmt.Errorf("%d %s are left", len(list.Items), resource.Resource), forEachInParallel(list.Items, func(item unstructured.Unstructured) error {
				return objectReference{client: c.Dynamic.Resource(resource).Namespace(item.GetNamespace()), name: item.GetName()}.forceDelete()
			}))
		})
	}
	remaining := slices.DeleteFunc(c.createdObjects, func(r objectReference) bool { return r.kind.Kind == "Pod" || r.kind.Kind == "ResourceClaim" })
	require.NoError(c.t, forEachInParallel(remaining, objectReference.forceDelete))
	// A CRD is deleted asynchronously, and the next test may create it again.
	for _, ref := range remaining {
		if ref.kind.Kind == "CustomResourceDefinition" {
			c.WaitUntil(ref.checkDeleted)
		}
	}
}

func (r objectReference) checkDeleted() error {
	_, err := r.client.Get(context.Background(), r.name, metav1.GetOptions{})
	if err == nil {
		return fmt.Errorf("%s %s still exists", r.kind.Kind, r.name)
	}
	return ignoreError(err, apierrors.IsNotFound)
}

func ignoreError(err error, isIgnored func(error) bool) error {
	if isIgnored(err) {
		return nil
	}
	return err
}

func toUnstructured(object Object, kind schema.GroupVersionKind) (*unstructured.Unstructured, error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return nil, err
	}
	encoded := &unstructured.Unstructured{Object: fields}
	encoded.SetGroupVersionKind(kind)
	return encoded, nil
}

func fromUnstructured(stored *unstructured.Unstructured, destination Object) error {
	if raw, ok := destination.(*unstructured.Unstructured); ok {
		*raw = *stored
		return nil
	}
	return runtime.DefaultUnstructuredConverter.FromUnstructured(stored.Object, destination)
}
