package plugins

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kallot/kallot/overcommit"
	"github.com/kallot/kallot/overcommit/agent"
)

// maxAdmissionReviewBytes limits the size of an AdmissionReview. It fits two nodes of the maximum
// size that the API server accepts.
const maxAdmissionReviewBytes = 7 << 20

func newCustomNodeResourceCacheFactory() *customResourceCacheFactory {
	return newCustomResourceCacheFactory[agent.CustomNodeResource]("customnoderesources", agent.SchemeGroupVersion)
}

// An Overcommitter is the controller and admission webhook for NodeOvercommitConfigs.
// [Overcommitter.Run] writes their ratios to node annotations and updates their status. As
// an HTTP handler it is the mutating admission webhook that scales cpu and memory in every
// update of nodes/status.
//
// It runs separately from the scheduler, so that the scheduler needs no permission to
// modify nodes. Several replicas may run concurrently, since they write the same values.
type Overcommitter struct {
	client        kubernetes.Interface
	dynamicClient dynamic.Interface
	ledger        *overcommit.Ledger
	ready         atomic.Bool
}

// NewOvercommitter returns an Overcommitter, which is inactive until Run is called.
func NewOvercommitter(client kubernetes.Interface, dynamicClient dynamic.Interface, args overcommit.Args) (*Overcommitter, error) {
	ledger, err := overcommit.NewLedger(args)
	if err != nil {
		return nil, err
	}
	return &Overcommitter{client: client, dynamicClient: dynamicClient, ledger: ledger}, nil
}

// Ready reports whether the informers of Run have synced. Until then ServeHTTP responds
// with 503, since it would reset every node to its unscaled capacity.
func (o *Overcommitter) Ready() bool { return o.ready.Load() }

// Run reconciles nodes and configs until ctx is canceled. It fails immediately if a CRD is
// missing, or if it may not list the nodes or the custom resources.
func (o *Overcommitter) Run(ctx context.Context) error {
	configCache, configErr := newCustomResourceCacheFactory[overcommit.NodeOvercommitConfig]("nodeovercommitconfigs", overcommit.SchemeGroupVersion).newCache(ctx, o.dynamicClient)
	reportCache, reportErr := newCustomNodeResourceCacheFactory().newCache(ctx, o.dynamicClient)
	if err := errors.Join(configErr, reportErr); err != nil {
		return err
	}
	if err := errors.Join(configCache.requireCRD(), reportCache.requireCRD()); err != nil {
		return err
	}
	if _, err := o.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{Limit: 1}); err != nil { // an informer would retry forever
		return fmt.Errorf("list nodes: %w", err)
	}
	events, nodeInformer := &eventHandler{setObject: o.setObject, removeObject: o.removeObject}, coreinformers.NewNodeInformer(o.client, 0, nil)
	if err := errors.Join(events.subscribeTo(nodeInformer), configCache.startInformers(ctx, events), reportCache.startInformers(ctx, events)); err != nil {
		return err
	}
	go nodeInformer.RunWithContext(ctx)
	if err := events.waitForSync(ctx); err != nil {
		return err
	}
	o.ready.Store(true)
	writer := startStatusWriter(ctx, configCache, 1, o.computeConfigStatusUpdate)
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		for _, item := range nodeInformer.GetStore().List() {
			node := item.(*corev1.Node)
			logWriteError(ctx, o.patchRatioAnnotations(ctx, node), "Cannot annotate a node", node)
		}
		writer.enqueueOutdatedObjects()
	}, statusSyncPeriod)
	return nil
}

func (o *Overcommitter) setObject(obj apiObject) error {
	switch obj := obj.(type) {
	case *corev1.Node:
		return o.ledger.SetNode(obj)
	case *overcommit.NodeOvercommitConfig:
		return o.ledger.SetConfig(obj)
	case *agent.CustomNodeResource:
		return o.ledger.SetReport(obj)
	}
	return nil
}

func (o *Overcommitter) removeObject(obj apiObject) {
	switch obj.(type) {
	case *corev1.Node:
		o.ledger.RemoveNode(obj.GetName())
	case *overcommit.NodeOvercommitConfig:
		o.ledger.RemoveConfig(obj.GetName())
	case *agent.CustomNodeResource:
		o.ledger.RemoveReport(obj.GetName())
	}
}

// patchRatioAnnotations patches the ratio annotations through nodes/status. That invokes the
// webhook, so the node is scaled immediately instead of at the kubelet's next status
// update.
func (o *Overcommitter) patchRatioAnnotations(ctx context.Context, node *corev1.Node) error {
	changes, err := o.ledger.Annotations(node, time.Now())
	if err == nil && len(changes) > 0 {
		_, err = o.client.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, encodePatch(newAnnotationPatch(node, changes)), metav1.PatchOptions{}, "status")
	}
	return err
}

func (o *Overcommitter) computeConfigStatusUpdate(config *overcommit.NodeOvercommitConfig) objectUpdate[overcommit.NodeOvercommitConfigStatus] {
	status := config.Status
	if match, ok := o.ledger.Match(config.Name); ok {
		status.MatchedNodeList = match.MatchedNodeList
	}
	return newStatusUpdate(config.Status, status)
}

// ServeHTTP handles an admission.k8s.io/v1 AdmissionReview. It allows every request, so
// that node heartbeats are never blocked: a node that cannot be scaled keeps its capacity,
// and the response has a warning.
func (o *Overcommitter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !o.Ready() {
		http.Error(w, "the informers have not synced yet", http.StatusServiceUnavailable)
		return
	}
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxAdmissionReviewBytes)).Decode(&review); err != nil || review.Request == nil {
		http.Error(w, "the body is not an AdmissionReview with a request", http.StatusBadRequest)
		return
	}
	response := &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
	if patch, err := o.buildScaledCapacityPatch(review.Request); err != nil {
		response.Warnings = []string{"the node is not overcommitted: " + err.Error()}
	} else if patch != nil {
		response.Patch, response.PatchType = patch, new(admissionv1.PatchTypeJSONPatch)
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: response}) // fails only if the client has disconnected
}

func (o *Overcommitter) buildScaledCapacityPatch(request *admissionv1.AdmissionRequest) ([]byte, error) {
	isNode := request.Resource.Group == corev1.GroupName && request.Resource.Resource == "nodes"
	if !isNode || request.SubResource != "status" || request.Operation != admissionv1.Update {
		return nil, nil
	}
	var stored, update corev1.Node
	if err := errors.Join(json.Unmarshal(request.OldObject.Raw, &stored), json.Unmarshal(request.Object.Raw, &update)); err != nil {
		return nil, fmt.Errorf("decoding request.oldObject and request.object: %w", err)
	}
	scaled, err := o.ledger.ScaleUpdate(&stored, &update, time.Now())
	if err != nil {
		return nil, err
	}
	return json.Marshal([]jsonPatchOperation{
		{"add", "/metadata/annotations", scaled.Annotations},
		{"add", "/status/allocatable", scaled.Status.Allocatable},
		{"add", "/status/capacity", scaled.Status.Capacity},
	})
}
