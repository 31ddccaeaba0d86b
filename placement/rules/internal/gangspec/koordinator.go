package gangspec

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kallot/kallot/gang/networktopology"
	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/placement"
)

// The names that Koordinator defines.
const (
	defaultNetworkTopologyName = "default"
	clusterLayer               = "ClusterTopologyLayer"
	nodeLayer                  = "NodeTopologyLayer"
	strategyRequireSameDomain  = "MustGather"
	strategyPreferSameDomain   = "PreferGather"
)

// maxLevels is Kueue's limit on the levels of a hierarchy, which also applies to layers.
const maxLevels = 16

// parseNetworkLayers returns the layers above the nodes, coarsest first. The result is not nil.
func parseNetworkLayers(obj *networktopology.ClusterNetworkTopology) ([]*placement.Level, error) {
	layers, path := obj.Spec.NetworkTopologySpec, field.NewPath("spec", "networkTopologySpec")
	if len(layers) > maxLevels {
		return nil, field.TooMany(path, len(layers), maxLevels)
	}
	indexByLayerName := map[string]int{}
	for i, layer := range layers {
		if _, isDuplicate := indexByLayerName[layer.TopologyLayer]; isDuplicate {
			return nil, field.Duplicate(path.Index(i).Child("topologyLayer"), layer.TopologyLayer)
		}
		if layer.TopologyLayer == "" {
			return nil, field.Required(path.Index(i).Child("topologyLayer"), "")
		}
		indexByLayerName[layer.TopologyLayer] = i
	}
	index, ok := indexByLayerName[nodeLayer]
	if !ok {
		return nil, field.Required(path, "an entry whose topologyLayer is "+nodeLayer)
	}
	levels, visitedLayerIndexes := []*placement.Level{}, []int{index}
	for parent := layers[index].ParentTopologyLayer; parent != "" && parent != clusterLayer; parent = layers[index].ParentTopologyLayer {
		parentField := path.Index(index).Child("parentTopologyLayer")
		index, ok = indexByLayerName[parent]
		switch {
		case !ok:
			return nil, field.NotFound(parentField, parent)
		case slices.Contains(visitedLayerIndexes, index):
			return nil, field.Invalid(parentField, parent, "leads to a cycle")
		case len(layers[index].LabelKey) == 0:
			return nil, field.Required(path.Index(index).Child("labelKey"), "")
		}
		visitedLayerIndexes = append(visitedLayerIndexes, index)
		levels = append(levels, &placement.Level{Name: parent, LabelKeys: layers[index].LabelKey, DefaultsToSingleNodeDomain: len(levels) == 0})
	}
	for i, layer := range layers {
		if !slices.Contains(visitedLayerIndexes, i) && layer.TopologyLayer != clusterLayer {
			return nil, field.Invalid(path.Index(i).Child("topologyLayer"), layer.TopologyLayer, "is not an ancestor of "+nodeLayer)
		}
	}
	slices.Reverse(levels)
	return levels, nil
}

// A networkTopologySpec is the immutable value of networktopology.AnnotationSpec.
type networkTopologySpec struct {
	LayerConstraints []layerConstraint `json:"gatherStrategy"`

	annotatedObjectKindAndName string // the kind and name of the annotated object
}

type layerConstraint struct {
	Layer            string `json:"layer"`
	Strategy         string `json:"strategy"`
	PodCountMultiple int32  `json:"podCountMultiple"`
}

// parseNetworkTopologySpec returns nil if obj lacks the annotation.
func parseNetworkTopologySpec(kind string, obj metav1.Object) (*networkTopologySpec, error) {
	text := obj.GetAnnotations()[networktopology.AnnotationSpec]
	if text == "" {
		return nil, nil
	}
	spec := &networkTopologySpec{annotatedObjectKindAndName: kind + " " + apis.GetNamespacedName(obj).String()}
	if err := decodeStrictJSON(text, spec); err != nil {
		return nil, spec.wrapError(err)
	}
	if len(spec.LayerConstraints) > maxLevels {
		return nil, spec.wrapError(fmt.Errorf("gatherStrategy: must have at most %d items, but has %d", maxLevels, len(spec.LayerConstraints)))
	}
	for i, rule := range spec.LayerConstraints {
		switch {
		case rule.Layer == "":
			return nil, spec.wrapError(fmt.Errorf("gatherStrategy[%d].layer: must not be empty", i))
		case rule.Strategy != strategyRequireSameDomain && rule.Strategy != strategyPreferSameDomain && (rule.Strategy != "" || rule.PodCountMultiple == 0):
			return nil, spec.wrapError(fmt.Errorf("gatherStrategy[%d].strategy: must be %s or %s, not %.64q", i, strategyRequireSameDomain, strategyPreferSameDomain, rule.Strategy))
		case rule.PodCountMultiple < 0:
			return nil, spec.wrapError(fmt.Errorf("gatherStrategy[%d].podCountMultiple: must not be negative, but is %d", i, rule.PodCountMultiple))
		}
	}
	return spec, nil
}

// decodeStrictJSON decodes one JSON value. An unknown field is an error, since it may be a
// misspelt requirement.
func decodeStrictJSON(text string, destination any) error {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(destination); err != nil {
		return err
	}
	if strings.Trim(text[decoder.InputOffset():], " \t\r\n") != "" {
		return errors.New("there is text after the JSON value")
	}
	return nil
}

func (s *networkTopologySpec) wrapError(err error) error {
	return fmt.Errorf("%s: %w", s.annotatedObjectKindAndName, apis.NewMalformedError(apis.NewAnnotationPath(networktopology.AnnotationSpec), err))
}

// findNetworkTopologySpec returns the annotation of the group's PodGroups, else that of its pods, or
// nil. Those that have one must agree.
func (c *compiler) findNetworkTopologySpec() (first *networkTopologySpec, err error) {
	var specs []*networkTopologySpec
	for _, id := range c.gangIDs {
		if spec := c.getNetworkTopologySpec(id); spec != nil {
			specs = append(specs, spec)
		}
	}
	if len(specs) == 0 {
		var previousText string
		for pod := range c.iterateMembers {
			if text := pod.Object.Annotations[networktopology.AnnotationSpec]; text != "" && text != previousText {
				spec, err := parseNetworkTopologySpec("pod", pod.Object)
				if err != nil {
					return nil, err
				}
				specs, previousText = append(specs, spec), text
			}
		}
	}
	for _, spec := range specs {
		if first == nil {
			first = spec
		} else if !slices.Equal(spec.LayerConstraints, first.LayerConstraints) {
			return nil, spec.wrapError(fmt.Errorf("differs from that of %s, which is in the same gang group", first.annotatedObjectKindAndName))
		}
	}
	return first, nil
}

func (c *compiler) compileKoordinator(spec *networkTopologySpec) error {
	if c.networkLevels == nil {
		return spec.wrapError(fmt.Errorf("there is no ClusterNetworkTopology %q", defaultNetworkTopologyName))
	}
	root := c.constraints.Root
	c.constraints.Levels = c.networkLevels
	root.Preferred = placement.NodeLevel()
	root.LevelsRequiringDomain = c.networkLevels
	root.MemberCountMultipleByLevel = map[*placement.Level]int{}
	minCount := 0
	for _, id := range c.gangIDs {
		minCount += c.getDeclaredMin(id)
	}
	for i, rule := range spec.LayerConstraints {
		level, ok := c.findLevelOfLayer(rule.Layer)
		if !ok {
			return spec.wrapError(fmt.Errorf("gatherStrategy[%d].layer: ClusterNetworkTopology %q has no layer %.64q", i, defaultNetworkTopologyName, rule.Layer))
		}
		if rule.Strategy == strategyRequireSameDomain && c.getLevelDepth(level) > c.getLevelDepth(root.Required) {
			root.Required = level
		}
		multiple := int(rule.PodCountMultiple)
		if multiple <= 1 {
			continue
		}
		if minCount%multiple != 0 {
			return spec.wrapError(fmt.Errorf("gatherStrategy[%d].podCountMultiple: %d does not divide the minimum of %d pods", i, multiple, minCount))
		}
		if existingMultiple := root.MemberCountMultipleByLevel[level]; existingMultiple != 0 && existingMultiple != multiple {
			return spec.wrapError(fmt.Errorf("gatherStrategy[%d].podCountMultiple: layer %s already has the multiple %d", i, rule.Layer, existingMultiple))
		}
		root.MemberCountMultipleByLevel[level] = multiple
	}
	for _, pod := range c.pendingInRankOrder {
		if domainAffinityKey := pod.Object.Annotations[networktopology.AnnotationDomainAffinityKey]; domainAffinityKey != "" {
			c.constraints.PreferredAffinityPods = c.podsByDomainAffinityKey.listAssignedPods(c.cluster, domainAffinityKey)
			break
		}
	}
	return nil
}

// findLevelOfLayer returns the level of the named layer, which is nil for the whole cluster.
func (c *compiler) findLevelOfLayer(name string) (*placement.Level, bool) {
	switch name {
	case clusterLayer:
		return nil, true
	case nodeLayer:
		return placement.NodeLevel(), true
	}
	level := findLevel(c.networkLevels, name)
	return level, level != nil
}

func findLevel(levels []*placement.Level, name string) *placement.Level {
	if index := slices.IndexFunc(levels, func(level *placement.Level) bool { return level.Name == name }); index >= 0 {
		return levels[index]
	}
	return nil
}
