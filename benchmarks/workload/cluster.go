package workload

import (
	"fmt"
	"math/rand/v2"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/capacity"
	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/dracompat"
)

// The names of the device classes in every Cluster. All but MIGClass are also
// the name of their driver.
const (
	GPUClass       = "gpu.nvidia.com"
	MIGClass       = "mig.nvidia.com"
	NICClass       = "dra.net"
	SharedNICClass = "net.example.com"
	CPUClass       = "dra.cpu"
	PlainClass     = "gpu.example.com"
)

// RackLabel is the node label that names a node's rack. A rack has 20 nodes.
const RackLabel = "example.com/rack"

const nodesPerRack = 20

// Classes is a list of device classes that serves as a DeviceClassLister.
type Classes []*resourceapi.DeviceClass

// List returns all classes.
func (c Classes) List() ([]*resourceapi.DeviceClass, error) { return c, nil }

// Get returns the named class, or a NotFound error.
func (c Classes) Get(name string) (*resourceapi.DeviceClass, error) {
	for _, class := range c {
		if class.Name == name {
			return class, nil
		}
	}
	return nil, apierrors.NewNotFound(resourceapi.Resource("deviceclasses"), name)
}

// Class returns a device class with the given CEL selectors.
func Class(name string, selectors ...string) *resourceapi.DeviceClass {
	return &resourceapi.DeviceClass{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       resourceapi.DeviceClassSpec{Selectors: Selectors(selectors...)},
	}
}

func newStandardClasses() Classes {
	const nvidiaSelectorFormat = `device.driver == "gpu.nvidia.com" && device.attributes["gpu.nvidia.com"].type == %q`
	classes := Classes{Class(GPUClass, fmt.Sprintf(nvidiaSelectorFormat, "gpu")), Class(MIGClass, fmt.Sprintf(nvidiaSelectorFormat, "mig"))}
	for _, driver := range []string{NICClass, SharedNICClass, CPUClass, PlainClass} {
		classes = append(classes, Class(driver, fmt.Sprintf("device.driver == %q", driver)))
	}
	return classes
}

// A Cluster is the API objects that an allocator reads.
type Cluster struct {
	Nodes   []*corev1.Node
	Classes Classes
	Slices  []*resourceapi.ResourceSlice
	// AllocatedClaims is the claims that are already allocated.
	AllocatedClaims []*resourceapi.ResourceClaim
}

// NewCluster returns an idle cluster in which every node has all the hardware.
func NewCluster(nodeCount int, hardware ...Hardware) *Cluster {
	c := &Cluster{Classes: newStandardClasses()}
	for i := range nodeCount {
		name := fmt.Sprintf("node-%05d", i)
		labels := map[string]string{corev1.LabelHostname: name, RackLabel: getRackName(i)}
		c.Nodes = append(c.Nodes, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}})
		for _, newSlices := range hardware {
			c.Slices = append(c.Slices, newSlices(name, i)...)
		}
	}
	return c
}

func getRackName(nodeIndex int) string { return fmt.Sprintf("rack-%03d", nodeIndex/nodesPerRack) }

// GetFeatures returns the default features, and those that c.Slices need.
func (c *Cluster) GetFeatures() featuregate.Features {
	features := featuregate.Default()
	enableSharedConsumableCapacityIfUsed(&features, c.Slices)
	features.ListTypeAttributes = features.ListTypeAttributes || slices.ContainsFunc(c.Slices, hasLinksAttribute)
	return features
}

// State returns the allocated state of c.AllocatedClaims.
func (c *Cluster) State() capacity.AllocatedState {
	return capacity.StateOf(c.GetFeatures(), c.AllocatedClaims)
}

// ConvertSlices returns resourceSlices in the form that NewAllocator takes. It
// panics if the conversion fails, which no ResourceSlice is known to cause.
func ConvertSlices(resourceSlices []*resourceapi.ResourceSlice) []*dracompat.Slice {
	converted, err := dracompat.ConvertSlices(resourceSlices)
	if err != nil {
		panic(err)
	}
	return converted
}

// AllocateDevice adds an allocated claim for the named device of slice, and
// returns it. If share is not nil, the claim consumes only that share.
func (c *Cluster) AllocateDevice(slice *resourceapi.ResourceSlice, deviceName string, share capacity.Share) *resourceapi.ResourceClaim {
	name := fmt.Sprintf("allocated-%d", len(c.AllocatedClaims))
	result := resourceapi.DeviceRequestAllocationResult{
		Request: "device", Driver: slice.Spec.Driver, Pool: slice.Spec.Pool.Name, Device: deviceName,
	}
	if share != nil {
		result.ShareID = new(types.UID(fmt.Sprintf("00000000-0000-4000-8000-%012x", len(c.AllocatedClaims))))
		result.ConsumedCapacity = share
	}
	claim := Claim(name, Request(result.Request, slice.Spec.Driver, 1))
	claim.Status.Allocation = &resourceapi.AllocationResult{
		Devices:      resourceapi.DeviceAllocationResult{Results: []resourceapi.DeviceRequestAllocationResult{result}},
		NodeSelector: slice.Spec.NodeSelector.DeepCopy(),
	}
	if node := slice.Spec.NodeName; node != nil {
		claim.Status.Allocation.NodeSelector = &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{
			{MatchFields: newInRequirement(metav1.ObjectNameField, *node)},
		}}
	}
	c.AllocatedClaims = append(c.AllocatedClaims, claim)
	return claim
}

func newInRequirement(key string, values ...string) []corev1.NodeSelectorRequirement {
	return []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}}
}

// AllocateDevicesIf allocates each device that matches predicate to its own claim.
func (c *Cluster) AllocateDevicesIf(predicate func(*resourceapi.Device) bool) *Cluster {
	for _, slice := range c.Slices {
		for i := range slice.Spec.Devices {
			if device := &slice.Spec.Devices[i]; predicate(device) {
				c.AllocateDevice(slice, device.Name, nil)
			}
		}
	}
	return c
}

// Fill allocates devices of an idle cluster at random. Each whole device and each
// smallest MIG partition is allocated with allocationProbability. So is each of
// four shares of 25G on each shareable NIC.
func (c *Cluster) Fill(allocationProbability float64, seed uint64) *Cluster {
	rng := newRand(seed)
	for _, slice := range c.Slices {
		for i := range slice.Spec.Devices {
			device := &slice.Spec.Devices[i]
			switch {
			case slice.Spec.Driver == SharedNICClass && device.AllowMultipleAllocations != nil:
				for range 4 {
					if rng.Float64() < allocationProbability {
						c.AllocateDevice(slice, device.Name, newNICShare(25))
					}
				}
			case len(device.ConsumesCounters) > 0 && !isSmallestPartition(device):
			case rng.Float64() < allocationProbability:
				c.AllocateDevice(slice, device.Name, nil)
			}
		}
	}
	return c
}

func newRand(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 0)) }
