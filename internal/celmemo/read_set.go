package celmemo

import (
	"maps"
	"slices"
)

// A readSet is the attributes and capacities that an expression can read. The
// driver and allowMultipleAllocations are always part of a key. A set that is too
// large only lowers the hit rate.
type readSet struct {
	attributes, capacities []readSetEntry
	// readsAllValues is set if the expression uses a map without naming an entry.
	readsAllValues bool
	// id identifies the fields above.
	id ReadSetOrValuesID

	// requiredDriver is set if the expression starts with device.driver == "...",
	// alone or before &&. For another driver CEL then evaluates nothing else.
	requiredDriver *string
	// testsOnlyDriver is set if that comparison is the whole expression.
	testsOnlyDriver bool
}

// A readSetEntry is one attribute or capacity that an expression reads.
type readSetEntry struct {
	domain, identifier string
	lookupName         lookupName
	// comparedLiterals is set if the expression only compares the value with these
	// strings. It then cannot distinguish other strings, such as all but one UUID.
	comparedLiterals []string
}

// A lookupPath is a chain of constant lookups that starts at the device variable,
// such as attributes, gpu.example.com, model.
type lookupPath []string

// A variableScope maps variables to the paths that they are bound to.
type variableScope map[string]lookupPath

func analyzeReads(env *celEnvironment, source string) *readSet {
	tree, issues := env.Parse(source)
	if issues.Err() != nil {
		return &readSet{readsAllValues: true}
	}
	reads := &readSet{}
	root, scope := navigateAST(tree), variableScope{"device": {}, ".device": {}}
	reads.visitExpr(root, scope)
	reads.recordRequiredDriver(root, scope)
	reads.id = reads.computeID()
	return reads
}

func (r *readSet) recordRequiredDriver(root celExpr, scope variableScope) {
	firstConjunct := root
	for isCallOf(firstConjunct, operatorAnd) {
		firstConjunct = firstConjunct.AsCall().Args()[0]
	}
	if !isCallOf(firstConjunct, operatorEquals) {
		return
	}
	operands := firstConjunct.AsCall().Args()
	for i, operand := range operands {
		path, _ := scope.resolvePath(operand)
		if literal, ok := operands[1-i].AsLiteral().(celString); ok && slices.Equal(path, lookupPath{"driver"}) {
			r.requiredDriver = new(string(literal))
			r.testsOnlyDriver = firstConjunct.ID() == root.ID()
		}
	}
}

func isCallOf(e celExpr, function string) bool {
	return e.Kind() == callKind && e.AsCall().FunctionName() == function
}

func (r *readSet) visitExpr(e celNavigableExpr, scope variableScope) {
	if p, ok := scope.resolvePath(e); ok {
		r.addPath(p, getComparedLiterals(e))
		return
	}
	// cel.bind expands to a loop over an empty list whose accumulator is the variable.
	if e.Kind() == comprehensionKind && e.AsComprehension().IterVar() == "#unused" {
		bind := e.AsComprehension()
		if p, ok := scope.resolvePath(bind.AccuInit()); ok {
			inner := maps.Clone(scope)
			inner[bind.AccuVar()] = p
			children := e.Children()
			r.visitExpr(children[len(children)-1], inner) // the result
			return
		}
	}
	for _, child := range e.Children() {
		r.visitExpr(child, scope)
	}
}

func (r *readSet) addPath(p lookupPath, comparedLiterals []string) {
	switch {
	case len(p) > 0 && (p[0] == "driver" || p[0] == "allowMultipleAllocations"):
	case len(p) >= 3 && p[0] == "attributes":
		r.attributes = addOrMergeReadSetEntry(r.attributes, p[1], p[2], comparedLiterals)
	case len(p) >= 3 && p[0] == "capacity":
		r.capacities = addOrMergeReadSetEntry(r.capacities, p[1], p[2], nil)
	default:
		r.readsAllValues = true
	}
}

func addOrMergeReadSetEntry(entries []readSetEntry, domain, identifier string, comparedLiterals []string) []readSetEntry {
	entry := readSetEntry{domain, identifier, makeLookupName(domain, identifier), comparedLiterals}
	i := slices.IndexFunc(entries, func(other readSetEntry) bool { return other.domain == domain && other.identifier == identifier })
	switch {
	case i < 0:
		return append(entries, entry)
	case comparedLiterals == nil:
		entries[i].comparedLiterals = nil
	case entries[i].comparedLiterals != nil:
		entries[i].comparedLiterals = append(entries[i].comparedLiterals, comparedLiterals...)
	}
	return entries
}

// getComparedLiterals returns the strings if e is an operand of ==, != or in, and the
// other one is a string or a list of strings.
func getComparedLiterals(e celNavigableExpr) (literals []string) {
	parent, ok := e.Parent()
	if !ok || parent.Kind() != callKind {
		return nil
	}
	var otherOperands []celExpr
	switch args := parent.AsCall().Args(); parent.AsCall().FunctionName() {
	case operatorEquals, operatorNotEquals:
		if otherOperands = args[:1]; args[0].ID() == e.ID() {
			otherOperands = args[1:]
		}
	case operatorIn:
		otherOperands = args[1].AsList().Elements()
	}
	for _, other := range otherOperands {
		text, ok := other.AsLiteral().(celString)
		if !ok {
			return nil
		}
		literals = append(literals, string(text))
	}
	return literals
}

// resolvePath returns the path that e looks up or tests for, if that is all it does.
func (scope variableScope) resolvePath(e celExpr) (lookupPath, bool) {
	if e.Kind() == identKind {
		p, ok := scope[e.AsIdent()]
		return p, ok
	}
	container, key, ok := parseConstantLookup(e)
	if !ok {
		return nil, false
	}
	p, ok := scope.resolvePath(container)
	if !ok {
		return nil, false
	}
	return append(slices.Clip(p), key), true
}

func parseConstantLookup(e celExpr) (container celExpr, key string, ok bool) {
	if e.Kind() == selectKind {
		return e.AsSelect().Operand(), e.AsSelect().FieldName(), true
	}
	if e.Kind() != callKind {
		return nil, "", false
	}
	var index celExpr
	switch args := e.AsCall().Args(); e.AsCall().FunctionName() {
	case operatorIndex, operatorOptIndex, operatorOptSelect:
		container, index = args[0], args[1]
	case operatorIn:
		container, index = args[1], args[0]
	default:
		return nil, "", false
	}
	text, ok := index.AsLiteral().(celString)
	return container, string(text), ok
}
