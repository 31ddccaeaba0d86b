package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/kallot/kallot/autoscale"
	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/manifest"
	"github.com/kallot/kallot/numa"
	"github.com/kallot/kallot/placement"
)

// The annotations of a template's Node. Flags take precedence.
const (
	priceAnnotation    = "kallot/price"
	maxCountAnnotation = "kallot/max-count"
)

// templateFlags are the values of --template, --templates and --max-count.
type templateFlags struct{ templateArguments, files, maxCountArguments []string }

func addTemplateFlags(cmd *cobra.Command) *templateFlags {
	flags := new(templateFlags)
	cmd.Flags().StringArrayVar(&flags.templateArguments, "template", nil, "an existing node or a node of --templates, as `NODE[=PRICE]`; may be repeated")
	cmd.Flags().StringArrayVar(&flags.files, "templates", nil, "a `FILE` or directory whose Nodes are templates")
	cmd.Flags().StringArrayVar(&flags.maxCountArguments, "max-count", nil, "the most nodes to add of a template, as `TEMPLATE=COUNT`; may be repeated")
	return flags
}

// loadTemplatesAndDeviceClasses returns the templates of --templates. It adds the DeviceClasses there to in, unless
// in has a class of the same name.
func (f *templateFlags) loadTemplatesAndDeviceClasses(in *commandInput) (templates []placement.NodeTemplate, err error) {
	if len(f.files) == 0 {
		return nil, nil
	}
	objects, err := loadManifests(in.loaderWithoutSliceCompaction, f.files)
	if err != nil {
		return nil, fmt.Errorf("--templates: %w", err)
	}
	templateIndexByNodeName, classes := map[string]int{}, manifest.Classes(in.objects)
	for i, node := range manifest.Of[*corev1.Node](objects) {
		if node.Status.Allocatable.Pods().IsZero() {
			in.printWarning("template " + node.Name + " takes no pods: status.allocatable has none")
		}
		templateIndexByNodeName[node.Name], templates = i, append(templates, placement.NodeTemplate{Node: node})
	}
	if len(templates) == 0 {
		return nil, errors.New("--templates: the files contain no Node")
	}
	for _, obj := range objects {
		templateIndex, hasTemplate := templateIndexByNodeName[getOwningNodeName(obj)]
		switch typed := obj.(type) {
		case *corev1.Node:
			continue
		case *resourceapi.DeviceClass:
			if classes[typed.Name] == nil {
				in.objects = append(in.objects, typed)
			}
			continue
		case *corev1.Pod:
			if hasTemplate {
				templates[templateIndex].Pods = append(templates[templateIndex].Pods, typed)
				continue
			}
		}
		if !hasTemplate {
			return nil, fmt.Errorf("--templates: %s %q belongs to no Node of these files; pass it with -f",
				obj.GetObjectKind().GroupVersionKind().Kind, obj.(metav1.Object).GetName())
		}
		templates[templateIndex].Objects = append(templates[templateIndex].Objects, obj)
	}
	return templates, nil
}

// getOwningNodeName returns the name of the node that obj belongs to, or "".
func getOwningNodeName(obj runtime.Object) string {
	switch obj := obj.(type) {
	case *corev1.Pod:
		return obj.Spec.NodeName
	case *resourceapi.ResourceSlice:
		return ptr.Deref(obj.Spec.NodeName, "")
	case *numa.NodeResourceTopology:
		return obj.Name
	case *deviceshare.Device:
		return obj.Name
	}
	return ""
}

// buildPricedTemplates returns fileTemplates and the existing nodes of --template, with their prices and limits.
func (f *templateFlags) buildPricedTemplates(cluster *placement.Cluster, fileTemplates []placement.NodeTemplate) ([]autoscale.Template, error) {
	nodeTemplates := fileTemplates
	prices := map[string]string{}
	maxCounts := map[string]string{}
	hasTemplate := func(name string) bool {
		return slices.ContainsFunc(nodeTemplates, func(t placement.NodeTemplate) bool { return t.Node.Name == name })
	}
	for _, argument := range f.templateArguments {
		name, price, hasPrice := strings.Cut(argument, "=")
		if _, isRepeated := prices[name]; isRepeated {
			return nil, fmt.Errorf("--template: node %q is given twice", name)
		}
		if hasPrice && price == "" {
			return nil, fmt.Errorf("--template: %q has no price after =", argument)
		}
		prices[name] = price
		if !hasTemplate(name) {
			template, err := cluster.NewNodeTemplate(name)
			if err != nil {
				return nil, fmt.Errorf("--template: %w", err)
			}
			nodeTemplates = append(nodeTemplates, template)
		}
	}
	for _, argument := range f.maxCountArguments {
		name, count, _ := strings.Cut(argument, "=")
		if count == "" || !hasTemplate(name) {
			return nil, fmt.Errorf("--max-count: %q must be the name of a template, = and a count", argument)
		}
		maxCounts[name] = count
	}
	if len(nodeTemplates) == 0 {
		return nil, errors.New("no template: name an existing node with --template, or a file of Nodes with --templates")
	}
	templates := make([]autoscale.Template, len(nodeTemplates))
	for i, template := range nodeTemplates {
		node := template.Node
		priceText := cmp.Or(prices[node.Name], node.Annotations[priceAnnotation], "1")
		price, err := strconv.ParseFloat(priceText, 64)
		if err != nil {
			return nil, fmt.Errorf("template %q: the price must be a number such as 2.5, not %q", node.Name, priceText)
		}
		templates[i] = autoscale.Template{NodeTemplate: template, Price: price}
		if countText := cmp.Or(maxCounts[node.Name], node.Annotations[maxCountAnnotation]); countText != "" {
			count, err := strconv.Atoi(countText)
			if err != nil {
				return nil, fmt.Errorf("template %q: the maximum count must be an integer, not %q", node.Name, countText)
			}
			templates[i].MaxCount = &count
		}
	}
	return templates, nil
}
