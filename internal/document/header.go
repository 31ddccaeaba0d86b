package document

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "sigs.k8s.io/json"
)

// objectHeader contains the top-level fields that are read before the type is known.
type objectHeader struct {
	metav1.TypeMeta
	itemsJSON         []byte // JSON; nil if absent
	keyInvalidForList string // a key that a List does not have, if there is one
}

// headerMemberJSON has the JSON of the members that an objectHeader is made from.
type headerMemberJSON struct {
	apiVersion, kind, items []byte
	// The keys have their quotes. quotedDuplicateKey is the first that repeats.
	quotedKeyInvalidForList, quotedDuplicateKey []byte
}

// readHeaderMembers reads the next value, like readValue. It returns nil unless that is an
// object. If the value is invalid JSON, the result is arbitrary.
func readHeaderMembers(cursor *jsonCursor) *headerMemberJSON {
	if !cursor.consumeByte('{') {
		cursor.readValue()
		return nil
	}
	members := new(headerMemberJSON)
	var metadata []byte
	for hasMember := cursor.skipSpaceAndPeekByte() == '"'; hasMember; hasMember = cursor.consumeByte(',') {
		key := cursor.readValue()
		cursor.consumeByte(':')
		value := cursor.readValue()
		var memberTarget *[]byte
		switch unquoteString(key) {
		case "apiVersion":
			memberTarget = &members.apiVersion
		case "kind":
			memberTarget = &members.kind
		case "metadata":
			memberTarget = &metadata
		case "items":
			memberTarget = &members.items
		default:
			members.quotedKeyInvalidForList = key
			continue
		}
		if *memberTarget != nil && members.quotedDuplicateKey == nil {
			members.quotedDuplicateKey = key
		}
		*memberTarget = value
	}
	cursor.consumeByte('}')
	return members
}

func readHeader(doc jsonDocument, defaultTypeMeta metav1.TypeMeta) (objectHeader, error) {
	data, members := doc.json, doc.cachedHeaderMembers
	if members == nil {
		members = readHeaderMembers(&jsonCursor{text: data})
	}
	switch {
	case members == nil:
		return objectHeader{}, fmt.Errorf("got %s, expected a Kubernetes object with apiVersion and kind", describeJSONType(data))
	case members.quotedDuplicateKey != nil:
		return objectHeader{}, fmt.Errorf(`duplicate field %q: is a "---" missing between two objects?`, unquoteString(members.quotedDuplicateKey))
	}
	h := objectHeader{itemsJSON: members.items, keyInvalidForList: unquoteString(members.quotedKeyInvalidForList)}
	h.APIVersion = cmp.Or(unquoteString(members.apiVersion), defaultTypeMeta.APIVersion)
	h.Kind = cmp.Or(unquoteString(members.kind), defaultTypeMeta.Kind)
	switch {
	case h.Kind == "":
		return h, errors.New("kind is missing: not a Kubernetes object, or a file that is truncated")
	case h.APIVersion == "":
		return h, fmt.Errorf("%s: apiVersion is missing", UndecodedObject{TypeMeta: h.TypeMeta, JSON: data}.formatKindAndName())
	}
	return h, nil
}

// isList distinguishes a List from a custom kind whose name ends in "List".
func (h objectHeader) isList() bool {
	return h.Kind == "List" || strings.HasSuffix(h.Kind, "List") && h.itemsJSON != nil
}

// String returns the position, kind and name of the object.
func (o UndecodedObject) String() string { return o.Position.String() + ": " + o.formatKindAndName() }

func (o UndecodedObject) formatKindAndName() string {
	var partialObject struct {
		Metadata struct {
			Namespace    string `json:"namespace"`
			Name         string `json:"name"`
			GenerateName string `json:"generateName"`
		} `json:"metadata"`
	}
	// A partial result suffices, because Unmarshal reports invalid metadata.
	_ = kjson.UnmarshalCaseSensitivePreserveInts(o.JSON, &partialObject)
	switch namespace, name := partialObject.Metadata.Namespace, cmp.Or(partialObject.Metadata.Name, partialObject.Metadata.GenerateName); {
	case name == "":
		return o.Kind
	case namespace == "":
		return fmt.Sprintf("%s %q", o.Kind, name)
	default:
		return fmt.Sprintf("%s %q", o.Kind, namespace+"/"+name)
	}
}
