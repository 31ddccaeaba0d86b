//go:build !kube137

package celmemo

import (
	"cmp"
	"context"
	"encoding/binary"
	"maps"
	"slices"

	celgo "cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"github.com/blang/semver/v4"
	draapi "k8s.io/dynamic-resource-allocation/api"
	"k8s.io/dynamic-resource-allocation/cel"

	"github.com/kallot/kallot/internal/dracompat"
)

// The parts of cel-go that this package uses. Its import path differs by minor.
type (
	celEnvironment   = celgo.Env
	celExpr          = ast.Expr
	celNavigableExpr = ast.NavigableExpr
	celString        = types.String
)

const (
	callKind          = ast.CallKind
	comprehensionKind = ast.ComprehensionKind
	identKind         = ast.IdentKind
	selectKind        = ast.SelectKind

	operatorAnd       = operators.LogicalAnd
	operatorEquals    = operators.Equals
	operatorIn        = operators.In
	operatorIndex     = operators.Index
	operatorNotEquals = operators.NotEquals
	operatorOptIndex  = operators.OptIndex
	operatorOptSelect = operators.OptSelect
)

func navigateAST(tree *celgo.Ast) celNavigableExpr { return ast.NavigateAST(tree.NativeRep()) }

func makeCELDevice(driver string, device *dracompat.Device) cel.Device {
	return cel.Device{
		Driver:                   driver,
		AllowMultipleAllocations: device.AllowMultipleAllocations,
		Attributes:               device.Attributes,
		Capacity:                 device.Capacity,
		LookupUniqueString:       draapi.MakeUniqueString,
	}
}

func evaluateDerivedAttribute(ctx context.Context, compiled *cel.CompilationResult, input cel.Device) (*dracompat.AttributeValue, error) {
	attribute, _, err := compiled.EvaluateDerivedAttribute(ctx, input)
	return &attribute, err
}

type lookupName = draapi.FullyQualifiedName

func makeLookupName(domain, identifier string) lookupName {
	return lookupName{Domain: draapi.MakeUniqueString(domain), Identifier: draapi.MakeUniqueString(identifier)}
}

func appendNamedAttribute(key []byte, _ string, device *dracompat.Device, entry *readSetEntry) []byte {
	if attribute, ok := device.Attributes.Lookup(entry.lookupName); ok {
		return appendAttribute(key, attribute, entry.comparedLiterals)
	}
	return append(key, '-')
}

func appendNamedCapacity(key []byte, _ string, device *dracompat.Device, entry *readSetEntry) []byte {
	if capacity, _ := device.Capacity.Lookup(entry.lookupName); capacity != nil {
		return AppendQuantity(key, capacity.Value)
	}
	return append(key, '-')
}

func appendAllValues(key []byte, device *dracompat.Device) []byte {
	key = appendNestedMap(key, device.Attributes.Nested, func(key []byte, attribute dracompat.AttributeValue) []byte {
		return appendAttribute(key, attribute, nil)
	})
	return appendNestedMap(key, device.Capacity.Nested, func(key []byte, capacity *draapi.DeviceCapacity) []byte {
		return AppendQuantity(key, capacity.Value)
	})
}

func appendNestedMap[V any](key []byte, byDomain map[draapi.UniqueString]map[draapi.UniqueString]V, appendValue func([]byte, V) []byte) []byte {
	compareNames := func(a, b draapi.UniqueString) int { return cmp.Compare(a.String(), b.String()) }
	for _, domain := range slices.SortedFunc(maps.Keys(byDomain), compareNames) {
		key = appendString(append(key, 'd'), domain.String())
		for _, identifier := range slices.SortedFunc(maps.Keys(byDomain[domain]), compareNames) {
			key = appendValue(appendString(append(key, 'n'), identifier.String()), byDomain[domain][identifier])
		}
	}
	return append(key, '.')
}

func appendAttribute(key []byte, attribute dracompat.AttributeValue, comparedLiterals []string) []byte {
	switch value := attribute.(type) {
	case string:
		return appendStringValue(key, value, comparedLiterals)
	case int64:
		return binary.AppendVarint(append(key, 'i'), value)
	case bool:
		return appendBool(append(key, 'b'), value)
	case semver.Version:
		return appendVersion(append(key, 'v'), value)
	case []string:
		return appendList(append(key, 'S'), value, appendString)
	case []int64:
		return appendList(append(key, 'I'), value, binary.AppendVarint)
	case []bool:
		return appendList(append(key, 'B'), value, appendBool)
	case []semver.Version:
		return appendList(append(key, 'V'), value, appendVersion)
	}
	return append(key, 'u') // Reading any unsupported value is an error.
}

func appendVersion(key []byte, version semver.Version) []byte {
	if len(version.Pre)+len(version.Build) > 0 {
		return appendString(append(key, 's'), version.String())
	}
	key = binary.AppendUvarint(append(key, 'n'), version.Major)
	return binary.AppendUvarint(binary.AppendUvarint(key, version.Minor), version.Patch)
}

// HasWellFormedAttributes returns true, because an unsupported attribute value fails only
// the expressions that read it.
func HasWellFormedAttributes(*dracompat.Device) bool { return true }
