package dra

import (
	"context"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	resourceclient "k8s.io/client-go/kubernetes/typed/resource/v1"
)

// deferredWrites are the writes of claims that a writeDeferringClient has recorded.
type deferredWrites []func(context.Context) error

type deferredWritesKey struct{}

// withDeferredWrites returns a context in which a writeDeferringClient appends to writes.
func withDeferredWrites(ctx context.Context, writes *deferredWrites) context.Context {
	return context.WithValue(ctx, deferredWritesKey{}, writes)
}

// sendAll stops at the first error, since a write may depend on an earlier one.
func (w deferredWrites) sendAll(ctx context.Context) error {
	for _, send := range w {
		if err := send(ctx); err != nil {
			return err
		}
	}
	return nil
}

// sendOrDefer calls send, unless ctx is from withDeferredWrites. A deferred write returns an
// empty claim.
func sendOrDefer(ctx context.Context, send func(context.Context) (*resourceapi.ResourceClaim, error)) (*resourceapi.ResourceClaim, error) {
	writes, isDeferred := ctx.Value(deferredWritesKey{}).(*deferredWrites)
	if !isDeferred {
		return send(ctx)
	}
	*writes = append(*writes, func(ctx context.Context) error {
		_, err := send(ctx)
		return err
	})
	return new(resourceapi.ResourceClaim), nil
}

// A writeDeferringClient is the client of the in-tree plugin. It passes the requests that
// PodGroupPostFilter and Unreserve make through sendOrDefer.
type writeDeferringClient struct{ kubernetes.Interface }

func (c writeDeferringClient) ResourceV1() resourceclient.ResourceV1Interface {
	return deferringResourceClient{c.Interface.ResourceV1()}
}

type deferringResourceClient struct {
	resourceclient.ResourceV1Interface
}

func (c deferringResourceClient) ResourceClaims(namespace string) resourceclient.ResourceClaimInterface {
	return deferringClaimClient{c.ResourceV1Interface.ResourceClaims(namespace)}
}

type deferringClaimClient struct {
	resourceclient.ResourceClaimInterface
}

func (c deferringClaimClient) Update(ctx context.Context, claim *resourceapi.ResourceClaim, options metav1.UpdateOptions) (*resourceapi.ResourceClaim, error) {
	return sendOrDefer(ctx, func(ctx context.Context) (*resourceapi.ResourceClaim, error) {
		return c.ResourceClaimInterface.Update(ctx, claim, options)
	})
}

func (c deferringClaimClient) UpdateStatus(ctx context.Context, claim *resourceapi.ResourceClaim, options metav1.UpdateOptions) (*resourceapi.ResourceClaim, error) {
	return sendOrDefer(ctx, func(ctx context.Context) (*resourceapi.ResourceClaim, error) {
		return c.ResourceClaimInterface.UpdateStatus(ctx, claim, options)
	})
}

func (c deferringClaimClient) Patch(ctx context.Context, name string, patchType types.PatchType, patch []byte, options metav1.PatchOptions, subresources ...string) (*resourceapi.ResourceClaim, error) {
	return sendOrDefer(ctx, func(ctx context.Context) (*resourceapi.ResourceClaim, error) {
		return c.ResourceClaimInterface.Patch(ctx, name, patchType, patch, options, subresources...)
	})
}

func (c deferringClaimClient) Delete(ctx context.Context, name string, options metav1.DeleteOptions) error {
	_, err := sendOrDefer(ctx, func(ctx context.Context) (*resourceapi.ResourceClaim, error) {
		return nil, c.ResourceClaimInterface.Delete(ctx, name, options)
	})
	return err
}
