package allocator

import (
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/dracompat"
)

// A taintRule is a DeviceTaintRule. Rules are applied during queries,
// so one that taints the whole cluster is as cheap to set as any other.
type taintRule struct {
	driver, pool, device *dracompat.Name // nil matches any
	taint                resourceapi.DeviceTaint
}

type taintRuleIndex struct {
	byName cow.Map[string, *taintRule]
	// rulesByPoolAndName has the rules by pool name and rule name. Those for any pool are under the empty name.
	rulesByPoolAndName cow.Map[dracompat.Name, cow.Map[string, *taintRule]]
}

// SetTaintRule adds or replaces a device taint rule. Give the inventory either
// rules or slices to which the rules have been applied; both is harmless.
func (inv *Inventory) SetTaintRule(rule *resourceapi.DeviceTaintRule) error {
	if rule == nil || rule.Name == "" {
		return newMissingNameError("device taint rule", rule)
	}
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	inv.state.taints.removeRule(inv.state.cowOwner, rule.Name)
	if spec := rule.Spec.DeepCopy(); spec.DeviceSelector != nil { // Without one it selects nothing.
		selector := spec.DeviceSelector
		r := &taintRule{makeOptionalName(selector.Driver), makeOptionalName(selector.Pool), makeOptionalName(selector.Device), spec.Taint}
		inv.state.taints.byName.Set(inv.state.cowOwner, rule.Name, r)
		inv.state.taints.rulesByPoolAndName.EditOrAdd(inv.state.cowOwner, ptr.Deref(r.pool, dracompat.MakeName(""))).Set(inv.state.cowOwner, rule.Name, r)
	}
	return nil
}

func makeOptionalName(text *string) *dracompat.Name {
	if text == nil {
		return nil
	}
	return new(dracompat.MakeName(*text))
}

// RemoveTaintRule removes a device taint rule, if it exists.
func (inv *Inventory) RemoveTaintRule(name string) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	inv.state.taints.removeRule(inv.state.cowOwner, name)
}

func (t *taintRuleIndex) removeRule(owner *cow.Owner, name string) {
	rule, ok := t.byName.Get(name)
	if !ok {
		return
	}
	t.byName.Delete(owner, name)
	pool := ptr.Deref(rule.pool, dracompat.MakeName(""))
	rules := t.rulesByPoolAndName.EditOrAdd(owner, pool)
	rules.Delete(owner, name)
	if rules.Len() == 0 {
		t.rulesByPoolAndName.Delete(owner, pool)
	}
}

// appendPoolRules appends the rules that apply to pool id to *storage, and returns them.
func (t *taintRuleIndex) appendPoolRules(storage *[]*taintRule, id poolID) []*taintRule {
	if t.byName.Len() == 0 {
		return nil
	}
	start := len(*storage)
	for _, pool := range [...]dracompat.Name{dracompat.MakeName(""), id.name} {
		rules, _ := t.rulesByPoolAndName.Get(pool)
		for _, rule := range rules.All() {
			if ptr.Deref(rule.driver, id.driver) == id.driver && ptr.Deref(rule.pool, id.name) == id.name {
				*storage = append(*storage, rule)
			}
		}
	}
	return (*storage)[start:]
}
