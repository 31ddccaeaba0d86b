package gang

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/resources"
)

// Prepared is a decoded pod. It is immutable, and valid for the ledger that
// created it and that ledger's forks.
type Prepared struct {
	uid       types.UID
	hashedUID cow.HashedKey // of uid
	isIgnored bool          // the pod is in no gang, or is being deleted

	gangID       ID
	name         string
	declaration  *gangDeclaration // nil if the pod declares no settings
	requests     resources.List
	priority     int32
	creationTime time.Time
	ownerNames   string

	stage       memberStage // stagePending, stageBound or stageFinished
	phase       corev1.PodPhase
	hasNode     bool
	isNominated bool
}

// Prepare decodes pod without changing the ledger. The error names every invalid
// gang label and annotation.
func (l *Ledger) Prepare(pod *corev1.Pod) (*Prepared, error) {
	id, inGang := IDOf(pod)
	if !inGang || pod.DeletionTimestamp != nil {
		return &Prepared{uid: pod.UID, hashedUID: cow.NewHashedKey(string(pod.UID)), isIgnored: true}, nil
	}
	if pod.UID == "" {
		return nil, fmt.Errorf("pod %s/%s: metadata.uid: Required value", pod.Namespace, pod.Name)
	}
	p := &Prepared{
		uid: pod.UID, hashedUID: cow.NewHashedKey(string(pod.UID)), gangID: id, name: pod.Name,
		priority: getPriority(pod), creationTime: pod.CreationTimestamp.Time, ownerNames: formatOwners(pod),
		phase: pod.Status.Phase, hasNode: pod.Spec.NodeName != "", isNominated: pod.Status.NominatedNodeName != "",
	}
	if resources.IsPodTerminal(pod) {
		p.stage = stageFinished
		return p, nil
	}
	settings, err := l.SettingsOf(pod)
	if err != nil {
		return nil, err
	}
	if settings != nil {
		p.declaration = newDeclaration(settings)
	}
	if p.hasNode {
		p.stage = stageBound
		return p, nil
	}
	p.requests, err = resources.GetPodRequests(pod)
	if err != nil {
		return nil, err
	}
	return p, nil
}

func formatOwners(pod *corev1.Pod) string {
	var names []string
	for _, ref := range pod.OwnerReferences {
		names = append(names, pod.Namespace+"/"+ref.Name)
	}
	slices.Sort(names)
	return strings.Join(names, ";")
}

func comparePods(a, b *Prepared) int {
	return cmp.Or(strings.Compare(a.gangID.Namespace, b.gangID.Namespace), strings.Compare(a.name, b.name), cmp.Compare(a.uid, b.uid))
}

func comparePriorityDescending(a, b *Prepared) int { return cmp.Compare(b.priority, a.priority) }
