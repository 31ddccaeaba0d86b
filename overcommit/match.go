package overcommit

import (
	"maps"
	"slices"
)

// Match is the result of matching one config against nodes and other configs.
type Match struct {
	// Config is the name of the config.
	Config string
	// MatchedNodeList names the nodes of its pool, sorted. It is the status to write.
	MatchedNodeList []string
	// Winner is the effective config of the pool. Any other config has no effect. It
	// is empty for a config without a pool.
	Winner string
	// Losers are the overridden configs of the pool, in order of precedence.
	Losers []string
}

// Effective reports whether the config applies to the nodes that it matches.
func (m Match) Effective() bool { return m.Winner != "" && m.Winner == m.Config }

// Match returns the match of a config, and whether the ledger has that config.
func (l *Ledger) Match(config string) (Match, bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	p, ok := l.configsByName.Get(config)
	if !ok {
		return Match{}, false
	}
	return l.buildMatch(p), true
}

// Matches returns the match of every config, sorted by name.
func (l *Ledger) Matches() []Match {
	l.mu.RLock()
	defer l.mu.RUnlock()
	configs := maps.Collect(l.configsByName.All())
	matches := make([]Match, 0, len(configs))
	for _, name := range slices.Sorted(maps.Keys(configs)) {
		matches = append(matches, l.buildMatch(configs[name]))
	}
	return matches
}

func (l *Ledger) buildMatch(config *compiledConfig) Match {
	m := Match{Config: config.name}
	pool, ok := l.poolsByName.Get(config.poolLabelValue)
	if !ok {
		return m
	}
	m.Winner = pool.configs[0].name
	for _, loser := range pool.configs[1:] {
		m.Losers = append(m.Losers, loser.name)
	}
	m.MatchedNodeList = slices.Grow(m.MatchedNodeList, pool.nodes.Len())
	for name := range pool.nodes.All() {
		m.MatchedNodeList = append(m.MatchedNodeList, name)
	}
	slices.Sort(m.MatchedNodeList)
	return m
}
