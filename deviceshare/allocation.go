package deviceshare

import (
	"encoding/json"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/internal/resources"
)

// Allocation is the devices allocated to a pod, by type and ascending minor. Its
// JSON is the value of AnnotationAllocated.
type Allocation map[DeviceType][]Grant

// Grant is a device allocation: the part of one device that is allocated to a pod.
type Grant struct {
	Minor int32  `json:"minor"`
	ID    string `json:"id,omitempty"`
	// Resources gives a GPU's memory both in bytes and as a ratio.
	Resources corev1.ResourceList `json:"resources"`
	Extension Extension           `json:"extension,omitzero"`
}

// Extension is the part of a Grant that is not a resource amount.
type Extension struct {
	VFs []VirtualFunction `json:"vfs,omitempty"`
}

// Annotations returns the annotations to write to the pod before it is bound, or
// nil for an empty Allocation.
func (a Allocation) Annotations() map[string]string {
	if len(a) == 0 {
		return nil
	}
	text, _ := json.Marshal(a) // These types always encode.
	return map[string]string{AnnotationAllocated: string(text)}
}

// A compiledGrant is a Grant with integer amounts.
type compiledGrant struct {
	kind          deviceKind
	minor         int32
	id            string
	amount        deviceAmount
	vendorAmounts resources.List
	vfs           []VirtualFunction
}

// A grantJSON is the decoding form of a Grant. It distinguishes a missing
// minor from minor 0.
type grantJSON struct {
	Grant
	Minor     *int32                              `json:"minor"`
	Resources resources.LengthLimitedResourceList `json:"resources"`
}

// parseAllocation decodes AnnotationAllocated. Other schedulers write it too, so
// unknown fields and device types are skipped.
func parseAllocation(text string) (compiledGrants []compiledGrant, err error) {
	root := apis.NewAnnotationPath(AnnotationAllocated)
	var grants map[DeviceType][]grantJSON
	if err := json.Unmarshal([]byte(text), &grants); err != nil {
		return nil, apis.NewMalformedError(root, err)
	}
	for k, t := range deviceTypeByKind {
		if len(grants[t]) > MaxDevices {
			return nil, field.TooMany(root.Key(string(t)), len(grants[t]), MaxDevices)
		}
		for i := range grants[t] {
			c, err := grants[t][i].toCompiledGrant(deviceKind(k), root.Key(string(t)).Index(i))
			if err != nil {
				return nil, err
			}
			compiledGrants = append(compiledGrants, c)
		}
	}
	return compiledGrants, nil
}

func (g *grantJSON) toCompiledGrant(k deviceKind, path *field.Path) (compiledGrant, error) {
	if err := validateMinor(g.Minor, path); err != nil {
		return compiledGrant{}, err
	}
	a, vendorAmounts, err := parseAmount(k, g.Resources.ToResourceList(), path.Child("resources"))
	if err == nil && a == (deviceAmount{}) && len(vendorAmounts) == 0 {
		err = field.Required(path.Child("resources"), "must name a resource of this type of device")
	}
	return compiledGrant{k, *g.Minor, g.ID, a, vendorAmounts, g.Extension.VFs}, err
}

func buildAllocation(grants []compiledGrant) Allocation {
	if len(grants) == 0 {
		return nil
	}
	a := Allocation{}
	for _, grant := range grants {
		t := deviceTypeByKind[grant.kind]
		amounts := grant.amount.toResourceList(grant.kind)
		if len(grant.vendorAmounts) > 0 {
			maps.Copy(amounts, grant.vendorAmounts.ToResourceList())
		}
		a[t] = append(a[t], Grant{grant.minor, grant.id, amounts, Extension{slices.Clone(grant.vfs)}})
	}
	return a
}
