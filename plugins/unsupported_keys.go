package plugins

import (
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/kallot/kallot/internal/schedulingkeys"
)

// maxLoggedKeys limits the memory and log volume of a loggedKeySet, since users choose
// the keys.
const maxLoggedKeys = 1000

// A loggedKeySet has the unsupported labels and annotations that have been logged. The
// zero value is empty.
type loggedKeySet struct {
	mutex sync.Mutex
	paths sets.Set[string]
}

// logUnsupportedKeys logs each scheduling label and annotation of obj that no plugin
// applies, unless an earlier object had it.
func (s *loggedKeySet) logUnsupportedKeys(obj apiObject) {
	for _, path := range schedulingkeys.AppendUnsupportedKeyPaths(nil, obj.GetLabels(), obj.GetAnnotations()) {
		if s.insertPath(path) {
			klog.Background().Info("Ignoring an unsupported scheduling label or annotation", "field", path, "firstObject", klog.KObj(obj))
		}
	}
}

func (s *loggedKeySet) insertPath(path string) (isInserted bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.paths.Has(path) || s.paths.Len() == maxLoggedKeys {
		return false
	}
	if s.paths == nil {
		s.paths = sets.New[string]()
	}
	s.paths.Insert(path)
	return true
}
