package rules

import (
	"github.com/kallot/kallot/placement"
)

var _ interface {
	placement.GroupConstrainer
	placement.Validator
} = (*gangRule)(nil)

func (r *gangRule) ConstrainGroup(c *placement.Cluster, pending []*placement.Pod) (*placement.GroupConstraints, error) {
	constraints, err := r.topologyCatalog.Compile(c, r.ledger, pending)
	if err == nil {
		constraints.BalancesAcrossDomains = r.balancesTopologyDomains
	}
	return constraints, err
}

func (r *gangRule) Validate() error { return r.topologyCatalog.Validate() }
