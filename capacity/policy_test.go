package capacity_test

import (
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/capacity"
	"github.com/kallot/kallot/internal/dracompat"
	"github.com/kallot/kallot/internal/dratest"
)

// parseQuantity returns nil if s is empty.
func parseQuantity(s string) *resource.Quantity {
	if s == "" {
		return nil
	}
	return new(resource.MustParse(s))
}

func makeRangePolicy(minimum, step, maximum string) *resourceapi.CapacityRequestPolicy {
	return &resourceapi.CapacityRequestPolicy{ValidRange: &resourceapi.CapacityRequestPolicyRange{Min: parseQuantity(minimum), Step: parseQuantity(step), Max: parseQuantity(maximum)}}
}

func TestConsumed(t *testing.T) {
	validValuesPolicy := &resourceapi.CapacityRequestPolicy{Default: parseQuantity("2"), ValidValues: []resource.Quantity{*parseQuantity("2"), *parseQuantity("4")}}
	for name, test := range map[string]struct {
		request                string
		policy                 *resourceapi.CapacityRequestPolicy
		fractionalRangeEnabled bool
		expected               string
		rejected               bool
		err                    error
	}{
		"no request consumes the total": {expected: "8Gi"},
		"no policy":                     {request: "1n", expected: "1n"},
		"default":                       {policy: validValuesPolicy, expected: "2"},
		"next listed value":             {request: "3", policy: validValuesPolicy, expected: "4"},
		"past the list":                 {request: "5", policy: validValuesPolicy, expected: "5", rejected: true},
		"below min":                     {request: "1", policy: makeRangePolicy("1Mi", "1Mi", ""), expected: "1Mi"},
		"format of the step":            {request: "1M", policy: makeRangePolicy("0", "1Mi", ""), expected: "1Mi"},
		"rounded past max":              {request: "4", policy: makeRangePolicy("1", "2", "4"), expected: "5", rejected: true},
		"fractions on":                  {request: "300m", policy: makeRangePolicy("0", "250m", ""), fractionalRangeEnabled: true, expected: "500m"},
		"fractions off":                 {request: "300m", policy: makeRangePolicy("0", "250m", ""), expected: "1"},
		"finer than a thousandth":       {request: "1n", policy: makeRangePolicy("0", "1m", ""), fractionalRangeEnabled: true, err: capacity.ErrNotRepresentable},
		"rounded past 64 bits":          {request: "9223372036854775807", policy: makeRangePolicy("0", "2", ""), err: capacity.ErrNotRepresentable},
		"step past 64 bits":             {request: "1", policy: makeRangePolicy("0", "1e19", ""), err: capacity.ErrNotRepresentable},
		"negative":                      {request: "-1", err: capacity.ErrNegative},
		"zero step":                     {request: "1", policy: makeRangePolicy("0", "0", ""), err: capacity.ErrInvalidRange},
		"zero step, no request":         {policy: makeRangePolicy("0", "0", ""), err: capacity.ErrInvalidRange},
		"negative step":                 {request: "1", policy: makeRangePolicy("0", "-1", ""), err: capacity.ErrInvalidRange},
		"step without min":              {request: "1", policy: makeRangePolicy("", "1", ""), err: capacity.ErrInvalidRange},
	} {
		t.Run(name, func(t *testing.T) {
			c := resourceapi.DeviceCapacity{Value: *parseQuantity("8Gi"), RequestPolicy: test.policy}
			amount, allowed, err := capacity.Consumed(parseQuantity(test.request), c, test.fractionalRangeEnabled)
			require.ErrorIs(t, err, test.err)
			assert.Equal(t, err == nil && !test.rejected, allowed)
			if err == nil {
				assert.Equal(t, test.expected, amount.String())
			}
		})
	}
}

func TestInvalidRangeErrorNamesStepAndMin(t *testing.T) {
	for expected, policy := range map[string]*resourceapi.CapacityRequestPolicy{
		"step is -1 and min is 0":      makeRangePolicy("0", "-1", ""),
		"step is 1 and min is not set": makeRangePolicy("", "1", ""),
	} {
		_, _, err := capacity.Consumed(parseQuantity("1"), resourceapi.DeviceCapacity{RequestPolicy: policy}, false)
		assert.ErrorContains(t, err, expected)
	}
}

// Up to Kubernetes 1.37, Quantity.String caches its result in the receiver.
func TestInvalidRangeErrorLeavesPolicyUnchanged(t *testing.T) {
	policy := &resourceapi.CapacityRequestPolicy{ValidRange: &resourceapi.CapacityRequestPolicyRange{
		Min:  resource.NewQuantity(0, resource.DecimalSI),
		Step: resource.NewQuantity(-1, resource.DecimalSI),
	}}
	original := policy.DeepCopy()
	_, _, err := capacity.Consumed(parseQuantity("1"), resourceapi.DeviceCapacity{RequestPolicy: policy}, false)
	require.ErrorIs(t, err, capacity.ErrInvalidRange)
	assert.Equal(t, original, policy)
}

func TestNegativeRequestBelowMin(t *testing.T) {
	c := resourceapi.DeviceCapacity{Value: *parseQuantity("8Gi"), RequestPolicy: makeRangePolicy("1Mi", "1Mi", "")}
	amount, _, err := capacity.Consumed(parseQuantity("-1"), c, false)
	if dracompat.NegativeCapacityRequestIsError {
		require.ErrorIs(t, err, capacity.ErrNegative)
		return
	}
	require.NoError(t, err)
	assert.Equal(t, "1Mi", amount.String())
}

// generateQuantity returns a positive amount from 1n to 8Ei.
func generateQuantity(rng *rand.Rand) *resource.Quantity {
	if rng.IntN(10) == 0 {
		return parseQuantity(fmt.Sprint(math.MaxInt64 - rng.Int64N(3)))
	}
	suffixes := []string{"n", "u", "m", "00m", "", "", "", "k", "Mi", "G", "Pi", "Ei"}
	return parseQuantity(fmt.Sprint(1+rng.IntN(8), suffixes[rng.IntN(len(suffixes))]))
}

func convertToRat(q resource.Quantity) *big.Rat {
	r, _ := new(big.Rat).SetString(q.AsDec().String())
	return r
}

func ceilRat(r *big.Rat) *big.Rat {
	floor := new(big.Int).Div(new(big.Int).Neg(r.Num()), r.Denom())
	return new(big.Rat).SetInt(floor.Neg(floor))
}

func TestStepRoundingAgreesWithBigNumbers(t *testing.T) {
	rng, maxInt64 := rand.New(rand.NewPCG(1, 0)), big.NewRat(math.MaxInt64, 1)
	multiplyRat := func(r *big.Rat, n int64) *big.Rat { return new(big.Rat).Mul(r, big.NewRat(n, 1)) }
	fitsMilliScale := func(r *big.Rat) bool { return multiplyRat(r, 1000).IsInt() && multiplyRat(r, 1000).Cmp(maxInt64) <= 0 }
	for range 20000 {
		request := generateQuantity(rng)
		minimum := generateQuantity(rng)
		step := generateQuantity(rng)
		fractionalRangeEnabled := rng.IntN(2) == 0
		policy := &resourceapi.CapacityRequestPolicy{ValidRange: &resourceapi.CapacityRequestPolicyRange{Min: minimum, Step: step}}
		amount, allowed, err := capacity.Consumed(request, resourceapi.DeviceCapacity{RequestPolicy: policy}, fractionalRangeEnabled)
		input := fmt.Sprint(convertToRat(*request), convertToRat(*minimum), convertToRat(*step), fractionalRangeEnabled)

		expected, representable := convertToRat(*minimum), true
		if convertToRat(*request).Cmp(expected) >= 0 {
			scaleFactor := int64(1)
			if fractionalRangeEnabled && fitsMilliScale(convertToRat(*minimum)) && fitsMilliScale(convertToRat(*step)) {
				scaleFactor, representable = 1000, fitsMilliScale(convertToRat(*request))
			}
			r := ceilRat(multiplyRat(convertToRat(*request), scaleFactor))
			l := ceilRat(multiplyRat(convertToRat(*minimum), scaleFactor))
			s := ceilRat(multiplyRat(convertToRat(*step), scaleFactor))
			expected = ceilRat(r.Quo(r.Sub(r, l), s))
			expected.Add(l, expected.Mul(expected, s))
			representable = representable && expected.Cmp(maxInt64) <= 0
			expected.Quo(expected, big.NewRat(scaleFactor, 1))
		}
		if !representable {
			require.ErrorIs(t, err, capacity.ErrNotRepresentable, input)
			continue
		}
		require.NoError(t, err, input)
		require.True(t, allowed, input)
		require.Equal(t, expected.String(), convertToRat(amount).String(), input)
	}
}

func generatePolicy(rng *rand.Rand) *resourceapi.CapacityRequestPolicy {
	newOptionalQuantity := func() *resource.Quantity {
		if rng.IntN(4) == 0 {
			return nil
		}
		return generateQuantity(rng)
	}
	policy := &resourceapi.CapacityRequestPolicy{Default: newOptionalQuantity()}
	if rng.IntN(4) == 0 {
		policy.ValidValues = []resource.Quantity{*generateQuantity(rng), *generateQuantity(rng)}
	} else {
		policy.ValidRange = &resourceapi.CapacityRequestPolicyRange{Min: newOptionalQuantity(), Step: newOptionalQuantity(), Max: newOptionalQuantity()}
	}
	return policy
}

// Upstream's arithmetic is private, so the test allocates one share through it.
func TestSharesAgreeWithUpstream(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 0))
	claim := workload.Claim("pod", workload.Bandwidth("r", 1))
	c := dratest.NewCaseFromScenario(workload.Scenario{Cluster: workload.NewCluster(1, workload.SharedNICs(1)), Claims: []*resourceapi.ResourceClaim{claim}})
	device, request := &c.Slices[0].Spec.Devices[0], claim.Spec.Devices.Requests[0].Exactly.Capacity
	countByOutcomeKind := map[dratest.OutcomeKind]int{}
	for range 10000 {
		c.Features.FractionalCapacityRange = rng.IntN(2) == 0
		device.Capacity = map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{"x": {Value: *parseQuantity("4Ei"), RequestPolicy: generatePolicy(rng)}}
		request.Requests = nil
		if rng.IntN(5) > 0 {
			request.Requests = capacity.Share{"x": *generateQuantity(rng)}
		}
		share, allowed, err := capacity.NewShare(request, device, c.Features.FractionalCapacityRange)
		expected := dratest.RunUpstreamAllocator(t.Context(), c)
		countByOutcomeKind[expected.Kind]++
		require.Equal(t, expected.Err != nil, err != nil, "%v\n%v\n%v", expected, err, c)
		require.Equal(t, expected.Kind == dratest.Allocated, allowed && share.Fits(device, nil), c)
		if expected.Kind == dratest.Allocated {
			require.Equal(t, new(expected.Results[0].Devices.Results[0].ConsumedCapacity["x"]).String(), new(share["x"]).String(), c)
		}
	}
	assert.Len(t, countByOutcomeKind, 4, "allocations, rejections, errors and panics should all occur")
}
