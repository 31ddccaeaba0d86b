package lru_test

import (
	"fmt"

	"github.com/kallot/kallot/placement/internal/lru"
)

// "b" replaces "a", which was used only once. After "a" recurs, both are cached.
func ExampleCache() {
	var cache lru.Cache[int]
	for _, key := range []string{"a", "b", "a", "a", "b"} {
		_, found := cache.GetOrAdd([]byte(key))
		fmt.Println(key, found)
	}
	// Output:
	// a false
	// b false
	// a false
	// a true
	// b true
}
