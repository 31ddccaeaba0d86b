//go:build kube137

package celmemo

import (
	"context"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/blang/semver/v4"
	celgo "github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
	resourceapi "k8s.io/api/resource/v1"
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
	}
}

func evaluateDerivedAttribute(ctx context.Context, compiled *cel.CompilationResult, input cel.Device) (*dracompat.AttributeValue, error) {
	attribute, _, err := compiled.EvaluateDerivedAttribute(ctx, input)
	return attribute, err
}

// A lookupName has two forms, because a driver may omit its own domain.
type lookupName struct{ bare, qualified resourceapi.QualifiedName }

func makeLookupName(domain, identifier string) lookupName {
	return lookupName{resourceapi.QualifiedName(identifier), resourceapi.QualifiedName(domain + "/" + identifier)}
}

func appendNamedAttribute(key []byte, driver string, device *dracompat.Device, entry *readSetEntry) []byte {
	key = appendAttribute(key, device, entry.lookupName.qualified, entry.comparedLiterals)
	if entry.domain == driver {
		key = appendAttribute(key, device, entry.lookupName.bare, entry.comparedLiterals)
	}
	return key
}

func appendNamedCapacity(key []byte, driver string, device *dracompat.Device, entry *readSetEntry) []byte {
	key = appendCapacity(key, device, entry.lookupName.qualified)
	if entry.domain == driver {
		key = appendCapacity(key, device, entry.lookupName.bare)
	}
	return key
}

func appendAllValues(key []byte, device *dracompat.Device) []byte {
	for _, name := range slices.Sorted(maps.Keys(device.Attributes)) {
		key = appendAttribute(appendString(append(key, 'a'), string(name)), device, name, nil)
	}
	for _, name := range slices.Sorted(maps.Keys(device.Capacity)) {
		key = appendCapacity(appendString(append(key, 'c'), string(name)), device, name)
	}
	return key
}

// appendAttribute tests the fields in the order in which CEL does.
func appendAttribute(key []byte, device *resourceapi.Device, name resourceapi.QualifiedName, comparedLiterals []string) []byte {
	switch a, ok := device.Attributes[name]; {
	case !ok:
	case a.IntValues != nil:
		return appendList(append(key, 'I'), a.IntValues, binary.AppendVarint)
	case a.BoolValues != nil:
		return appendList(append(key, 'B'), a.BoolValues, appendBool)
	case a.StringValues != nil:
		return appendList(append(key, 'S'), a.StringValues, appendString)
	case a.VersionValues != nil:
		return appendList(append(key, 'V'), a.VersionValues, appendString)
	case a.IntValue != nil:
		return binary.AppendVarint(append(key, 'i'), *a.IntValue)
	case a.BoolValue != nil:
		return appendBool(append(key, 'b'), *a.BoolValue)
	case a.StringValue != nil:
		return appendStringValue(key, *a.StringValue, comparedLiterals)
	case a.VersionValue != nil:
		return appendString(append(key, 'v'), *a.VersionValue)
	}
	return append(key, '-')
}

func appendCapacity(key []byte, device *resourceapi.Device, name resourceapi.QualifiedName) []byte {
	if c, ok := device.Capacity[name]; ok {
		return AppendQuantity(key, c.Value)
	}
	return append(key, '-')
}

// HasWellFormedAttributes reports whether CEL is certain to accept every attribute of device.
func HasWellFormedAttributes(device *resourceapi.Device) bool {
	for _, a := range device.Attributes {
		switch {
		case a.VersionValues != nil:
			if slices.ContainsFunc(a.VersionValues, isMalformedVersion) {
				return false
			}
		case a.VersionValue != nil:
			if isMalformedVersion(*a.VersionValue) {
				return false
			}
		case a.StringValue == nil && a.IntValue == nil && a.BoolValue == nil &&
			a.StringValues == nil && a.IntValues == nil && a.BoolValues == nil:
			return false
		}
	}
	return true
}

func isMalformedVersion(version string) bool {
	if isShortMajorMinorPatch(version) {
		return false
	}
	_, err := semver.Parse(version)
	return err != nil
}

// isShortMajorMinorPatch reports whether version is three short numbers, as nearly all
// are. It avoids the allocations of the parser.
func isShortMajorMinorPatch(version string) bool {
	dots, digits := 0, 0
	for i := range len(version) {
		switch c := version[i]; {
		case c == '.' && digits > 0:
			dots, digits = dots+1, 0
		case c < '0' || c > '9', digits == 1 && version[i-1] == '0', digits > 9:
			return false
		default:
			digits++
		}
	}
	return dots == 2 && digits > 0
}
