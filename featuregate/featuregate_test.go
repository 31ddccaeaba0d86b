package featuregate_test

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/dynamic-resource-allocation/structured"

	"github.com/kallot/kallot/featuregate"
)

func ExampleParse() {
	features, err := featuregate.Parse("DRAListTypeAttributes=true,DRADeviceTaints=false")
	fmt.Println(features.ListTypeAttributes, features.DeviceTaints, features.PrioritizedList, err)
	// Output: true false true <nil>
}

func TestEveryCombinationMatchesUpstream(t *testing.T) {
	fieldCount := reflect.TypeFor[featuregate.Features]().NumField()
	var f featuregate.Features
	for enabledFieldMask := range 1 << fieldCount {
		for i := range fieldCount {
			reflect.ValueOf(&f).Elem().Field(i).SetBool(enabledFieldMask>>i&1 == 1)
		}
		require.Equal(t, structured.Features(f).Set(), f.Set())

		parsed, err := featuregate.Parse(f.String())
		require.NoError(t, err)
		require.Equal(t, f, parsed)
	}
	require.Equal(t, f, featuregate.FeaturesAll, "the last combination has every field on")
}

func TestParse(t *testing.T) {
	for list, editExpected := range map[string]func(*featuregate.Features){
		"":                                   func(*featuregate.Features) {},
		" DRADerivedAttributes = true , ,":   func(f *featuregate.Features) { f.DerivedAttributes = true },
		"DRAAdminAccess=1,DRAAdminAccess=0":  func(f *featuregate.Features) { f.AdminAccess = false },
		"DRADeviceBindingConditions=false":   func(f *featuregate.Features) { f.DeviceBindingAndStatus = false },
		"DRAResourceClaimDeviceStatus=false": func(f *featuregate.Features) { f.DeviceBindingAndStatus = false },
		"DRAResourceClaimDeviceStatus=false,DRADeviceBindingConditions=true": func(f *featuregate.Features) {
			f.DeviceBindingAndStatus = false
		},
	} {
		expected := featuregate.Default()
		editExpected(&expected)
		actual, err := featuregate.Parse(list)
		require.NoError(t, err, list)
		require.Equal(t, expected, actual, list)
	}
}

func TestParseErrors(t *testing.T) {
	for list, expected := range map[string]string{
		"DRADeviceTaint=true": `unknown feature gate "DRADeviceTaint"; the gates that affect allocation are DRAAdminAccess, `,
		"=true":               `unknown feature gate ""`,
		"DRADeviceTaints":     `"DRADeviceTaints": expected DRADeviceTaints=true or DRADeviceTaints=false`,
		"DRADeviceTaints=yes": `"DRADeviceTaints=yes": expected`,
	} {
		_, err := featuregate.Parse(list)
		require.ErrorContains(t, err, expected)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"", "DRAAdminAccess=false", " ,=,a=b=c", featuregate.FeaturesAll.String()} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, list string) {
		features, err := featuregate.Parse(list)
		if err != nil {
			require.Zero(t, features)
			return
		}
		reparsed, err := featuregate.Parse(features.String())
		require.NoError(t, err)
		require.Equal(t, features, reparsed)
	})
}
