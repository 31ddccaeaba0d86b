package resources

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/kallot/kallot/internal/bitset"
)

// MaxCPUs is the exclusive upper bound of CPU IDs, as in Linux.
const MaxCPUs = 8192

// ParseCPUList parses the list format of Linux, such as "0-3,8". The result has no
// trailing zero words.
func ParseCPUList(text string) (bitset.Set, error) {
	if text == "" {
		return nil, nil
	}
	var words [MaxCPUs / 64]uint64
	highest := 0
	for part := range strings.SplitSeq(text, ",") {
		first, last, err := parseCPURange(part)
		if err != nil {
			return nil, err
		}
		for id := first; id <= last; id += 64 - id%64 {
			words[id/64] |= (1<<min(last-id+1, 64) - 1) << (id % 64)
		}
		highest = max(highest, last)
	}
	return slices.Clone(words[:bitset.CountWords(highest+1)]), nil
}

func parseCPURange(part string) (first, last int, err error) {
	from, to, isRange := strings.Cut(part, "-")
	if !isRange {
		to = from
	}
	firstID, errFrom := strconv.ParseUint(from, 10, 16)
	lastID, errTo := strconv.ParseUint(to, 10, 16)
	if errFrom != nil || errTo != nil || firstID > lastID || lastID >= MaxCPUs {
		return 0, 0, fmt.Errorf("%.40q is not a CPU or an ascending range of CPUs from 0 to %d", part, MaxCPUs-1)
	}
	return int(firstID), int(lastID), nil
}
