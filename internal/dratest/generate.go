package dratest

import (
	"fmt"
	"math/rand/v2"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/dracompat"
)

// GenerateCase returns the case for a seed.
func GenerateCase(seed uint64) *Case { return GenerateCaseFromSource(rand.NewPCG(seed, 0)) }

// GenerateCaseFromSource returns the case for a stream of random numbers, such as a fuzzer's.
func GenerateCaseFromSource(source rand.Source) *Case {
	disableErrorHandlers()
	g := &caseGenerator{Rand: rand.New(source), testCase: &Case{Node: NewNodes()[0]}}
	g.chooseOptions()
	g.chooseFeatures()
	g.addClasses()
	for i := range pickOne(g, 1, 1, 1, 2, 2, 3) {
		g.addPool(i)
	}
	shuffleInPlace(g, g.testCase.Slices)
	g.addAllocatedClaims()
	g.addClaims()
	if g.hasQualifiedNames {
		g.qualifySomeCapacityNames()
	}
	return g.testCase
}

type caseGenerator struct {
	*rand.Rand
	caseOptions
	testCase *Case
	// quantitySuffix is the suffix of the case's ordinary quantities.
	quantitySuffix string
	// nodeDevices is the devices that are available on the node.
	nodeDevices []*deviceWithUsage
	// otherNodeDevices is the other devices. They can be allocated, but not requested.
	otherNodeDevices []*deviceWithUsage
}

// caseOptions is the features and invalid inputs that a case may contain. Using a
// few of them heavily in each case reaches their interactions sooner than using
// all of them rarely.
type caseOptions struct {
	hasCounters, hasCompatibilityGroups, hasRequestDependentCounters, hasShareableDevices, hasRequestPolicies, hasFractionalQuantities, hasExtremeAmounts bool
	hasTaints, hasBindingConditions, hasSkipNodeOperations, hasListAttributes, hasVariedNodeScopes, hasSymmetricDevices, hasLargePool                     bool
	hasAdminAccess, hasModeAll, hasFirstAvailableRequests, hasConstraints, hasDerivedAttributes, hasConfigs                                               bool
	hasQualifiedNames, hasSemverBuildMetadata                                                                                                             bool
	hasCorruptPools, hasUnsupportedAttributeValues, hasFailingCEL, hasInvalidSpecFields, hasStaleAllocations, hasNegativeAmounts                          bool
}

func (g *caseGenerator) chooseOptions() {
	options := caseOptions{
		hasCounters: g.drawBool(45), hasShareableDevices: g.drawBool(35), hasExtremeAmounts: g.drawBool(10),
		hasTaints: g.drawBool(20), hasBindingConditions: g.drawBool(12), hasSkipNodeOperations: g.drawBool(8), hasListAttributes: g.drawBool(20),
		hasVariedNodeScopes: g.drawBool(30), hasSymmetricDevices: g.drawBool(35), hasLargePool: g.drawBool(3),
		hasAdminAccess: g.drawBool(18), hasModeAll: g.drawBool(15), hasFirstAvailableRequests: g.drawBool(30), hasConstraints: g.drawBool(50), hasConfigs: g.drawBool(15),
		hasQualifiedNames: g.drawBool(25), hasCorruptPools: g.drawBool(15), hasUnsupportedAttributeValues: g.drawBool(6), hasFailingCEL: g.drawBool(15),
		hasInvalidSpecFields: g.drawBool(2), hasStaleAllocations: g.drawBool(15), hasNegativeAmounts: g.drawBool(4),
	}
	options.hasCompatibilityGroups = options.hasCounters && g.drawBool(30)
	options.hasRequestDependentCounters = options.hasCounters && g.drawBool(45) && dracompat.SupportsSharedConsumableCapacity
	options.hasShareableDevices = options.hasShareableDevices || options.hasRequestDependentCounters && g.drawBool(25)
	options.hasStaleAllocations = options.hasStaleAllocations || options.hasRequestDependentCounters && g.drawBool(20)
	options.hasModeAll = options.hasModeAll || options.hasRequestDependentCounters && g.drawBool(15)
	options.hasRequestPolicies = options.hasShareableDevices && g.drawBool(60)
	options.hasFractionalQuantities = (options.hasShareableDevices || options.hasRequestDependentCounters) && g.drawBool(30)
	options.hasDerivedAttributes = options.hasConstraints && g.drawBool(25)
	options.hasSemverBuildMetadata = options.hasConstraints && g.drawBool(15)
	g.caseOptions = options
	g.testCase.MayHaveStaleAllocations = options.hasStaleAllocations
	g.quantitySuffix = pickOne(g, "", "", "Gi", "G", "n", "Pi")
	if options.hasFractionalQuantities {
		g.quantitySuffix = pickOne(g, "00m", "00m", "m", "00u")
	}
}

// chooseFeatures enables the features that the options need, and a random half of
// the others. In some cases it then disables features that the objects use.
func (g *caseGenerator) chooseFeatures() {
	mayDisableUsedFeatures := g.drawBool(12)
	drawFeature := func(isUsedByObjects bool) bool {
		return (g.drawBool(50) || isUsedByObjects) && (!mayDisableUsedFeatures || g.drawBool(65))
	}
	g.testCase.Features = featuregate.Features{
		AdminAccess:             drawFeature(g.hasAdminAccess),
		CompatibilityGroups:     drawFeature(g.hasCompatibilityGroups),
		ConsumableCapacity:      drawFeature(g.hasShareableDevices || g.hasRequestDependentCounters || g.hasConstraints && g.drawBool(85)),
		DerivedAttributes:       drawFeature(g.hasDerivedAttributes),
		DeviceBindingAndStatus:  drawFeature(g.hasBindingConditions && g.drawBool(50)),
		DeviceTaints:            drawFeature(g.hasTaints),
		FractionalCapacityRange: drawFeature(g.hasFractionalQuantities && g.drawBool(60)),
		ListTypeAttributes:      drawFeature(g.hasListAttributes && g.drawBool(85)),
		OptionalNodeOperations:  drawFeature(g.hasSkipNodeOperations),
		PartitionableDevices:    drawFeature(g.hasCounters || g.hasVariedNodeScopes),
		PrioritizedList:         drawFeature(g.hasFirstAvailableRequests),
	}
	setSharedConsumableCapacityFeature(&g.testCase.Features, drawFeature(g.hasRequestDependentCounters))
	if g.hasSkipNodeOperations && g.drawBool(20) {
		g.testCase.Node.Status.DeclaredFeatures = nil
	}
}

// The first driver's name is the domain of all attributes, so it can write them
// unqualified.
const (
	primaryDriver      = "example.com"
	otherDriver        = "other.example.com"
	anyDeviceClassName = "any"
)

func (g *caseGenerator) addClasses() {
	g.testCase.Classes = workload.Classes{
		workload.Class(anyDeviceClassName),
		workload.Class(primaryDriver, fmt.Sprintf("device.driver == %q", primaryDriver)),
		workload.Class(otherDriver, fmt.Sprintf("device.driver == %q", otherDriver)),
	}
	for _, class := range g.testCase.Classes {
		if g.hasFailingCEL && g.drawBool(8) {
			class.Spec.Selectors = append(class.Spec.Selectors, workload.Selectors(g.drawFallibleSelector())...)
		}
		for g.hasConfigs && g.drawBool(45) && len(class.Spec.Config) < 3 {
			class.Spec.Config = append(class.Spec.Config, resourceapi.DeviceClassConfiguration{DeviceConfiguration: g.drawConfig()})
		}
	}
}

func (g *caseGenerator) drawConfig() resourceapi.DeviceConfiguration {
	return resourceapi.DeviceConfiguration{Opaque: &resourceapi.OpaqueDeviceConfiguration{
		Driver: primaryDriver, Parameters: runtime.RawExtension{Raw: fmt.Appendf(nil, `{"n":%d}`, g.drawInt(1000))},
	}}
}

// drawQuantity returns unitCount of the case's unit, or occasionally an amount at or
// beyond the limit of 64 bits, or at that of nine decimals.
func (g *caseGenerator) drawQuantity(unitCount int) resource.Quantity {
	if g.hasExtremeAmounts && g.drawBool(5) {
		return resource.MustParse(pickOne(g, "1e19", "1e24", "18446744073709551617", "9223372036854775807001m"))
	}
	return g.drawQuantityWithin64Bits(unitCount)
}

// drawQuantityWithin64Bits stays within 64 bits. Beyond them, upstream's
// arithmetic on a policy's fields overflows, so its outcome is no reference.
func (g *caseGenerator) drawQuantityWithin64Bits(unitCount int) resource.Quantity {
	if g.hasExtremeAmounts && g.drawBool(20) {
		return resource.MustParse(pickOne(g, "0", "1n", "1m", "1500m", "1", "4Ei", "7Ei", "8Ei", "9223372036854775807", "9223372036854775806", "9223372036854776"))
	}
	return resource.MustParse(fmt.Sprintf("%d%s", unitCount, g.quantitySuffix))
}

// drawInt returns a number in [0, exclusiveMax). Unlike IntN it never draws twice, so it
// terminates on any source.
func (g *caseGenerator) drawInt(exclusiveMax int) int { return int(g.Uint64() % uint64(exclusiveMax)) }

// drawBool returns true with a probability of truePercent/100.
func (g *caseGenerator) drawBool(truePercent int) bool { return g.drawInt(100) >= 100-truePercent }

func pickOne[T any](g *caseGenerator, choices ...T) T { return choices[g.drawInt(len(choices))] }

func shuffleInPlace[T any](g *caseGenerator, s []T) {
	for i := range s {
		j := i - g.drawInt(i+1)
		s[i], s[j] = s[j], s[i]
	}
}
