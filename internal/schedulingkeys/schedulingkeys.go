// Package schedulingkeys finds the labels and annotations that are addressed to the
// schedulers of Koordinator, Volcano or KAI, and that no package of kallot applies.
//
// Every key in those schedulers' domains is unsupported unless it is listed here, so a
// key that a later release adds is reported too.
package schedulingkeys

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

const koordinatorDomain = "scheduling.koordinator.sh"

// supportedKeyNamesByDomain lists, by domain, the keys that a rule reads or writes, and those that
// only record a result of Koordinator or configure its controllers.
var supportedKeyNamesByDomain = map[string]sets.Set[string]{
	koordinatorDomain: sets.New(
		// deviceshare
		"device-allocated", "device-allocate-hint", "device-joint-allocate", "gpu-partition-spec", "gpu-partitions",
		// gang
		"network-topology-selector",
		// loadaware
		"load-estimated-scaling-factors", "load-estimated-seconds-after-pod-scheduled",
		"load-estimated-seconds-after-initialized", "usage-thresholds",
		// numa
		"resource-spec", "resource-status", "numa-topology-spec",
		// reservation
		"reserve-pod", "reservation-order", "reservation-restricted-options", "reservation-ignored",
		"reservation-affinity", "reservation-allocated", "exact-match-reservation", "disable-preemptible",
		// Results of Koordinator, and settings of its descheduler.
		"bind-gang-group-id", "bind-gang-member-count", "reservation-current-owner", "soft-eviction", "eviction-cost",
	),
	"internal." + koordinatorDomain: sets.New("bind-gang-group-id", "bind-gang-member-count"),
	"gang." + koordinatorDomain: sets.New(
		"name", "min-available", "waiting-time", "total-number", "mode", "groups", "match-policy",
		"network-topology-spec", "network-topology-index",
		// A result of Koordinator.
		"timeout",
	),
	"quota." + koordinatorDomain: sets.New(
		"name", "preemptible", "parent", "is-parent", "allow-lent-resource", "allow-force-update", "tree-id", "is-root",
		"total-resource", "shared-weight", "namespaces", "max-strict-check-resource-keys", "lending-limit",
		"runtime", "request", "child-request", "guaranteed", "allocated", "non-preemptible-request", "non-preemptible-used",
		// Inputs and results of Koordinator's quota profile controller.
		"profile", "resource-keys", "unschedulable-resource",
	),
}

// isUnsupportedSchedulingKey reports whether key is a scheduling input that no rule applies.
func isUnsupportedSchedulingKey(key string) bool {
	domain, name, hasDomain := strings.Cut(key, "/")
	switch {
	case !hasDomain: // KAI
		return key == "pod-group-name" || key == "gpu-fraction" || key == "gpu-memory" || key == "gpu-fraction-num-devices"
	case domain == koordinatorDomain || strings.HasSuffix(domain, "."+koordinatorDomain):
		return !supportedKeyNamesByDomain[domain].Has(name)
	case domain == "volcano.sh": // its other keys belong to the job controller
		return name == "queue-name" || name == "preemptable" || name == "numa-topology-policy" || name == "revocable-zone"
	}
	return domain == "scheduling.volcano.sh" || domain == "kai.scheduler" ||
		key == "scheduling.k8s.io/group-name" || key == "runai/queue"
}

// AppendUnsupportedKeyPaths appends the paths of the unsupported keys in labels and annotations,
// such as "metadata.labels[kai.scheduler/queue]", to paths in sorted order.
func AppendUnsupportedKeyPaths(paths []string, labels, annotations map[string]string) []string {
	start := len(paths)
	paths = appendUnsupportedPathsOfField(paths, "metadata.labels", labels)
	paths = appendUnsupportedPathsOfField(paths, "metadata.annotations", annotations)
	slices.Sort(paths[start:])
	return paths
}

func appendUnsupportedPathsOfField(paths []string, field string, values map[string]string) []string {
	for key, value := range values {
		isDefaultMode := value == "Runnable" && key == koordinatorDomain+"/operating-mode"
		if isUnsupportedSchedulingKey(key) && !isDefaultMode {
			paths = append(paths, field+"["+key+"]")
		}
	}
	return paths
}
