package manifest

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kallot/kallot/internal/document"
	"github.com/kallot/kallot/internal/parallel"
)

// Load reads files and directories with the zero [Loader].
func Load(paths ...string) ([]runtime.Object, error) {
	return Loader{}.Load(paths...)
}

// Decode reads one stream with the zero [Loader].
func Decode(name string, r io.Reader) ([]runtime.Object, error) {
	return Loader{}.Decode(name, r)
}

// A Loader reads manifests. The zero value is ready to use.
//
// OnUnknown and OnWarning are called after all input is read, in input order and on
// the caller's goroutine. Each is called once for each kind and field, with the
// position of the first object that has it and the number of such objects.
type Loader struct {
	// Stdin is the reader for the path "-". Nil means [os.Stdin].
	Stdin io.Reader
	// OnUnknown, if set, is called for each field or built-in kind that causes
	// [ErrUnknown], which is then ignored instead of being an error. If OnWarning is
	// nil, it also receives the unknown status fields.
	OnUnknown func(error)
	// OnWarning, if set, is called for input that is always ignored: an unknown
	// status field, an unknown device taint effect, a pod group or queue of an
	// unsupported scheduler, and the pod template of a skipped kind.
	OnWarning func(error)
	// ReadOnly declares that the caller does not modify the objects. They then share
	// equal maps and string pointers, which saves memory on a large dump.
	ReadOnly bool
	// Transform, if set, replaces each object as soon as it is decoded and validated, like an
	// informer's transform. It can drop fields that would otherwise be in memory for all objects
	// at once. It is called concurrently, and before a missing name or UID is generated. Its
	// result must have the same kind and name, and be comparable by [equality.Semantic].
	Transform func(runtime.Object) runtime.Object
}

// Load reads the objects in the given files and directories. A directory
// expands to the .yaml, .yml and .json files under it, in lexical order,
// except hidden ones.
//
// An object that appears twice is returned once; if the two differ, that is an
// error.
func (l Loader) Load(paths ...string) ([]runtime.Object, error) {
	c := newObjectCollector(l)
	for _, path := range paths {
		if err := c.readPath(path); err != nil {
			return nil, err
		}
	}
	c.warnings.reportWarnings(l)
	return c.objects, nil
}

// Decode is like [Loader.Load] for one stream, which errors identify by name.
func (l Loader) Decode(name string, r io.Reader) ([]runtime.Object, error) {
	c := newObjectCollector(l)
	if err := c.readStream(name, r); err != nil {
		return nil, err
	}
	c.warnings.reportWarnings(l)
	return c.objects, nil
}

// objectCollector collects the objects of one call.
type objectCollector struct {
	Loader
	reader             document.Reader
	objects            []runtime.Object
	seenObjectsByKey   map[objectKey]seenObject
	warnings           warningAggregator
	generatedNameCount int // the number of names made from generateName
}

func newObjectCollector(loader Loader) *objectCollector {
	return &objectCollector{
		Loader:   loader,
		warnings: warningAggregator{byKey: map[warningKey]*aggregatedWarning{}},
	}
}

// seenObject is the first object with one objectKey.
type seenObject struct {
	object   apiObject
	position *document.Position
}

type objectKey struct {
	kind            schema.GroupKind
	namespace, name string
}

func (c *objectCollector) readPath(path string) error {
	if path == "-" {
		if c.Stdin == nil {
			return c.readStream("stdin", os.Stdin)
		}
		return c.readStream("stdin", c.Stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return c.readDirectory(path)
	case info.Size() > document.MaxFileBytes:
		return fmt.Errorf("%s: %w", path, document.ErrFileSize)
	}
	return c.readStream(path, file)
}

func (c *objectCollector) readDirectory(directory string) error {
	hasManifestFile := false
	// The separator makes the walk follow a directory that is a symbolic link.
	root := filepath.Clean(directory) + string(filepath.Separator)
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == root {
			return err
		}
		hidden := strings.HasPrefix(entry.Name(), ".")
		if hidden && entry.IsDir() {
			return fs.SkipDir
		}
		if hidden || entry.IsDir() || !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))) {
			return nil
		}
		hasManifestFile = true
		return c.readPath(path)
	})
	if err == nil && !hasManifestFile {
		return fmt.Errorf("%s: the directory has no .yaml, .yml or .json file", directory)
	}
	return err
}

func (c *objectCollector) readStream(name string, r io.Reader) error {
	raw, err := c.reader.Read(name, r)
	if err != nil {
		return err
	}
	// Inspect all objects first, so that input that exceeds a limit is never decoded.
	inspected, err := parallel.FlatMap(raw, c.inspectObject)
	if err != nil {
		return err
	}
	var cache *document.SharedValueCache
	if c.ReadOnly {
		cache = new(document.SharedValueCache)
	}
	results, err := parallel.FlatMap(inspected, func(object *inspectedObject) ([]decodeResult, error) { return c.decodeObject(object, cache) })
	if err != nil {
		return err
	}
	if len(c.seenObjectsByKey) == 0 {
		c.seenObjectsByKey = make(map[objectKey]seenObject, len(results))
	}
	for _, result := range results {
		if err := c.addResult(result); err != nil {
			return err
		}
	}
	return nil
}

func (c *objectCollector) addResult(result decodeResult) error {
	if result.object == nil {
		c.warnings.addWarnings(result.raw, result.warnings)
		return nil
	}
	if result.object.GetName() == "" {
		c.generatedNameCount++
		result.object.SetName(result.object.GetGenerateName() + strconv.Itoa(c.generatedNameCount))
	}
	setDefaultUID(result.object)

	id := objectKey{result.object.GetObjectKind().GroupVersionKind().GroupKind(), result.object.GetNamespace(), result.object.GetName()}
	if first, ok := c.seenObjectsByKey[id]; ok {
		if equality.Semantic.DeepEqual(first.object, result.object) {
			return nil
		}
		return fmt.Errorf("%s: %s %q: differs from the object of the same name at %s", result.raw.Position, id.kind.Kind, strings.TrimPrefix(id.namespace+"/"+id.name, "/"), first.position)
	}
	c.seenObjectsByKey[id] = seenObject{result.object, &result.raw.Position}
	c.warnings.addWarnings(result.raw, result.warnings)
	result.raw.JSON = nil // c.seenObjectsByKey would otherwise keep the text of the whole file
	c.objects = append(c.objects, result.object)
	return nil
}
