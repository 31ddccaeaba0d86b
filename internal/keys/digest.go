package keys

import (
	"crypto/sha256"
	"sync"
)

// A LazyDigest caches the SHA-256 digest of the key of an immutable value. It is safe for
// concurrent use.
type LazyDigest struct {
	once   sync.Once
	digest string
}

// GetOrCompute returns the digest of the result of buildKey, which only the first call invokes.
func (d *LazyDigest) GetOrCompute(buildKey func() Key) string {
	d.once.Do(func() {
		sum := sha256.Sum256(buildKey())
		d.digest = string(sum[:])
	})
	return d.digest
}
