package quota

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// A Workload is a pod in plain values, for callers that have no Pod objects, such
// as a queueing system.
type Workload struct {
	// UID identifies the workload, and is required.
	UID             types.UID
	Namespace, Name string
	// Group is the equivalent of the label LabelName.
	Group string
	// Requests may use any key, including device keys.
	Requests Amounts
	// Claims are the claims that the workload needs.
	Claims   []ClaimID
	Priority int32
	// Protected is the equivalent of LabelPreemptible set to "false".
	Protected bool
	// Node is empty while the workload is pending.
	Node string
}

// PrepareWorkload is [Ledger.Prepare] for a Workload. In [Victims] and callbacks,
// it appears as a Pod that has only its metadata, priority and node name.
func (l *Ledger) PrepareWorkload(workload Workload) (*Prepared, error) {
	if workload.UID == "" {
		return nil, errors.New("workload: UID must not be empty")
	}
	request, err := workload.Requests.toList("Requests")
	if err != nil {
		return nil, fmt.Errorf("workload %q: %w", workload.UID, err)
	}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			UID: workload.UID, Namespace: workload.Namespace, Name: workload.Name,
			Labels: map[string]string{LabelName: workload.Group, LabelPreemptible: strconv.FormatBool(!workload.Protected)},
		},
		Spec: corev1.PodSpec{Priority: &workload.Priority, NodeName: workload.Node},
	}
	return newPrepared(pod, request, slices.Clone(workload.Claims)), nil
}
