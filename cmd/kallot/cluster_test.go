package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/internal/placetest"
)

func TestAddNodesFromSlicesDoesNotModifyPodLevelRequests(t *testing.T) {
	// A fractional binary quantity is stored behind a pointer, which its copies share.
	pod := placetest.DecodeObject[corev1.Pod]("spec: {resources: {requests: {memory: 1.5Gi}}, overhead: {memory: 1Gi}}")
	addNodesFromSlicesIfNone(commandInput{objects: []runtime.Object{pod}})
	assert.Equal(t, int64(1536<<20), pod.Spec.Resources.Requests.Memory().Value())
}
