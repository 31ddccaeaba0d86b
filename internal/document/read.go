package document

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/internal/parallel"
)

// An UndecodedObject is a Kubernetes object that has not been decoded.
type UndecodedObject struct {
	metav1.TypeMeta
	JSON     []byte
	Position Position
}

// A Position is the location of an object in a file.
type Position struct {
	fileName     string
	line         int    // of the object, or of the List around it if listItemPath is set
	listItemPath string // such as "items[3]"
}

func (p Position) String() string {
	prefix := p.fileName + ":"
	if p.fileName == "" {
		prefix = "line "
	}
	return strings.TrimSpace(prefix + strconv.Itoa(p.line) + " " + p.listItemPath)
}

func (p Position) wrapError(err error) error { return fmt.Errorf("%s: %w", p, err) }

// A Reader reads files one after another, which share the limits on objects,
// aliases and decoded size. The zero value is ready to use.
type Reader struct {
	// DefaultTypeMeta is the type of a document without apiVersion and kind.
	DefaultTypeMeta metav1.TypeMeta

	fileName string
	usage    limitUsage
}

// A jsonDocument is one object or List, as valid JSON.
type jsonDocument struct {
	json     []byte
	position Position
	// cachedHeaderMembers is set if splitting a List has read them already.
	cachedHeaderMembers *headerMemberJSON
	// detachedListItems are those of a List that was read item by item. They
	// are absent from json.
	detachedListItems []jsonDocument
}

// Read returns the objects of a file, with each List replaced by its items.
// Errors start with fileName, which may be empty, and the line.
func (r *Reader) Read(fileName string, file io.Reader) ([]UndecodedObject, error) {
	r.fileName = fileName
	text, err := readUTF8WithoutJSONIndentation(file)
	if err != nil {
		return nil, Position{fileName: fileName, line: 1 + bytes.Count(text, newline)}.wrapError(err)
	}
	documents, err := r.readDocuments(text)
	if err != nil {
		return nil, err
	}
	return r.extractObjects(documents, r.DefaultTypeMeta)
}

// readDocuments reads text as JSON if it is JSON, and as YAML otherwise.
func (r *Reader) readDocuments(text []byte) ([]jsonDocument, error) {
	if !looksLikeJSON(text) {
		return r.readYAMLDocuments(text)
	}
	documents, jsonErr := r.readJSONDocuments(text)
	if jsonErr == nil || errors.Is(jsonErr, ErrLimit) {
		return documents, jsonErr
	}
	// JSON with comments or "---" between the objects is valid YAML.
	if documents, err := r.readYAMLDocuments(text); err == nil {
		return documents, nil
	}
	return nil, jsonErr
}

func (r *Reader) extractObjects(documents []jsonDocument, defaultTypeMeta metav1.TypeMeta) ([]UndecodedObject, error) {
	return parallel.FlatMap(documents, func(doc jsonDocument) ([]UndecodedObject, error) {
		h, err := readHeader(doc, defaultTypeMeta)
		switch {
		case err != nil:
			return nil, doc.position.wrapError(err)
		case h.isList():
			return r.extractListItems(doc, h)
		}
		return []UndecodedObject{{h.TypeMeta, doc.json, doc.position}}, nil
	})
}

func (r *Reader) extractListItems(list jsonDocument, h objectHeader) ([]UndecodedObject, error) {
	if h.keyInvalidForList != "" {
		return nil, list.position.wrapError(fmt.Errorf("%s: unknown field %q", h.Kind, h.keyInvalidForList))
	}
	items := list.detachedListItems
	if h.itemsJSON != nil && string(h.itemsJSON) != "null" {
		if h.itemsJSON[0] != '[' {
			return nil, list.position.wrapError(fmt.Errorf("%s: items: got %s, expected a list", h.Kind, describeJSONType(h.itemsJSON)))
		}
		items = nil
		for item := range iterateElements(h.itemsJSON) {
			if err := r.usage.addObjects(1); err != nil {
				return nil, list.position.wrapError(err)
			}
			items = append(items, jsonDocument{json: item})
		}
		setItemPositions(items, list.position)
	}
	// The API server omits the type from the items of a PodList.
	var defaultItemTypeMeta metav1.TypeMeta
	if h.Kind != "List" {
		defaultItemTypeMeta = metav1.TypeMeta{APIVersion: h.APIVersion, Kind: strings.TrimSuffix(h.Kind, "List")}
	}
	return r.extractObjects(items, defaultItemTypeMeta)
}

func setItemPositions(items []jsonDocument, listPosition Position) {
	for i := range items {
		items[i].position = listPosition
		items[i].position.listItemPath = strings.TrimPrefix(listPosition.listItemPath+".items["+strconv.Itoa(i)+"]", ".")
	}
}
