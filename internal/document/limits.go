package document

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/kallot/kallot/internal/resources"
)

// The limits on input. If one is exceeded, reading stops with ErrLimit.
const (
	// MaxFileBytes is the maximum size of one file or stream.
	MaxFileBytes = 256 << 20
	// MaxObjectBytes is the maximum size of one object, several times what an
	// API server stores. A List may be larger if it is JSON, or block YAML whose
	// items share no anchors, which is what kubectl writes.
	MaxObjectBytes = 8 << 20
	// MaxDecodedObjectBytes is the maximum InspectionResult.EstimatedDecodedBytes of one object.
	MaxDecodedObjectBytes = 64 << 20
	// MaxTotalDecodedBytes is the maximum sum of InspectionResult.EstimatedDecodedBytes for one Reader.
	MaxTotalDecodedBytes = 1536 << 20
	// MaxObjectCount is the maximum number of documents and List items for one Reader.
	MaxObjectCount = 1_000_000
	// MaxDepth is the maximum nesting depth of mappings and sequences.
	MaxDepth = 100
	// MaxAliasBytes is the maximum size of expanded YAML aliases for one Reader.
	MaxAliasBytes = 32 << 20
)

// ErrLimit is wrapped by the error for input that exceeds a limit.
var ErrLimit = errors.New("past the limit")

// ErrFileSize is the error for a file of more than MaxFileBytes.
var ErrFileSize = fmt.Errorf("the size is %w of %d MiB for a file", ErrLimit, MaxFileBytes>>20)

var (
	errObjectSize        = fmt.Errorf("the size is %w of %d MiB for an object (save a long List with kubectl get -o json or -o yaml)", ErrLimit, MaxObjectBytes>>20)
	errDecodedObjectSize = fmt.Errorf("the decoded size is %w of %d MiB for an object", ErrLimit, MaxDecodedObjectBytes>>20)
	errTotalDecodedSize  = fmt.Errorf("the decoded size is %w of %d MiB for all objects", ErrLimit, MaxTotalDecodedBytes>>20)
	errQuantitySize      = fmt.Errorf("the quantity is %w of %d digits, or %d in its exponent", ErrLimit, resources.MaxQuantityDigits, resources.MaxExponentDigits)
	errObjectCount       = fmt.Errorf("the number of objects is %w of %d", ErrLimit, MaxObjectCount)
	errDepth             = fmt.Errorf("nesting is %w of %d levels", ErrLimit, MaxDepth)
	errAliasSize         = fmt.Errorf("aliases expand %w of %d MiB", ErrLimit, MaxAliasBytes>>20)
)

// limitUsage counts a Reader's usage of the limits that span documents.
type limitUsage struct {
	objectCount  atomic.Int64
	aliasBytes   atomic.Int64
	decodedBytes atomic.Int64
}

// AddDecodedBytes counts an InspectionResult.EstimatedDecodedBytes towards MaxTotalDecodedBytes. It is
// safe for concurrent use.
func (r *Reader) AddDecodedBytes(byteCount int64) error {
	if r.usage.decodedBytes.Add(byteCount) > MaxTotalDecodedBytes {
		return fmt.Errorf("%s: %w", r.fileName, errTotalDecodedSize)
	}
	return nil
}

func (u *limitUsage) addObjects(objectCount int) error {
	if u.objectCount.Add(int64(objectCount)) > MaxObjectCount {
		return errObjectCount
	}
	return nil
}

func (u *limitUsage) addAliasBytes(byteCount int) error {
	if u.aliasBytes.Add(int64(byteCount)) > MaxAliasBytes {
		return errAliasSize
	}
	return nil
}
