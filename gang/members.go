package gang

import (
	"iter"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/cow"
)

// A memberStage is a pod's scheduling state. Info.Waiting counts stageWaiting and
// stageBinding.
type memberStage uint8

const (
	stagePending memberStage = iota
	stageWaiting             // at Permit
	stageBinding             // allowed; spec.nodeName not yet observed
	stageBound
	stageFinished // terminal; not a member, kept for the PodGroup status and succeededCountTowardMin
	stageCount
)

type gangMember struct {
	pod                 *Prepared
	stage               memberStage
	arrivalSerial       uint64
	failedAttemptSerial uint64 // the attempt in which this pending pod failed or was rejected
	failureCause        string // of this pod's last failure
}

// A memberListElement is an element of a memberList.
type memberListElement struct {
	gangMember
	prevSlot, nextSlot int32
}

// A memberList is a doubly linked list of the pods of one gang and stage. It
// links slots of ledgerState.members, so moving a pod takes constant time.
type memberList struct {
	firstSlot int32
	size      int
}

func (s *ledgerState) findMember(uid types.UID) (gangMember, bool) {
	return s.findMemberByKey(cow.NewHashedKey(string(uid)))
}

func (s *ledgerState) findMemberByKey(key cow.HashedKey) (gangMember, bool) {
	if _, element := s.members.Find(key); element != nil {
		return element.gangMember, true
	}
	return gangMember{}, false
}

// iterateMembers yields the members of g that are in stage, in unspecified order.
func (s *ledgerState) iterateMembers(g *gangState, stage memberStage) iter.Seq[*gangMember] {
	return func(yield func(*gangMember) bool) {
		for slot := g.memberLists[stage].firstSlot; slot != 0; {
			element := s.members.At(slot)
			if slot = element.nextSlot; !yield(&element.gangMember) {
				return
			}
		}
	}
}

func (s *ledgerState) linkMember(list *memberList, slot int32) {
	if list.firstSlot != 0 {
		s.members.EditAt(s.owner, list.firstSlot).prevSlot = slot
	}
	element := s.members.EditAt(s.owner, slot)
	element.prevSlot, element.nextSlot = 0, list.firstSlot
	list.firstSlot, list.size = slot, list.size+1
}

func (s *ledgerState) unlinkMember(list *memberList, slot int32) {
	element := s.members.At(slot)
	if element.nextSlot != 0 {
		s.members.EditAt(s.owner, element.nextSlot).prevSlot = element.prevSlot
	}
	if element.prevSlot != 0 {
		s.members.EditAt(s.owner, element.prevSlot).nextSlot = element.nextSlot
	} else {
		list.firstSlot = element.nextSlot
	}
	list.size--
}

// storeMember replaces old with updated in the index and the member lists. A nil pod in
// old means an insertion, and in updated a removal.
func (s *ledgerState) storeMember(g *gangState, old, updated gangMember) {
	var slot int32
	if old.pod == nil {
		slot, _ = s.members.Add(s.owner, updated.pod.hashedUID)
	} else {
		slot, _ = s.members.Find(old.pod.hashedUID)
	}
	changesList := old.pod == nil || updated.pod == nil || updated.stage != old.stage
	if changesList && old.pod != nil {
		s.unlinkMember(&g.memberLists[old.stage], slot)
		if old.stage == stageWaiting {
			s.permitDeadlines.Delete(s.owner, old.pod.uid)
		}
	}
	if updated.pod == nil {
		s.members.RemoveAt(s.owner, slot)
		return
	}
	s.members.EditAt(s.owner, slot).gangMember = updated
	if changesList {
		s.linkMember(&g.memberLists[updated.stage], slot)
	}
}

// listPods returns the pods of gangs that are in one of stages, sorted.
func (s *ledgerState) listPods(gangs []*gangState, stages ...memberStage) []*Prepared {
	var pods []*Prepared
	for _, g := range gangs {
		for _, stage := range stages {
			pods = slices.Grow(pods, g.countInStage(stage))
			for m := range s.iterateMembers(g, stage) {
				pods = append(pods, m.pod)
			}
		}
	}
	slices.SortFunc(pods, comparePods)
	return pods
}

func appendUIDs(uids []types.UID, pods []*Prepared) []types.UID {
	uids = slices.Grow(uids, len(pods))
	for _, pod := range pods {
		uids = append(uids, pod.uid)
	}
	return uids
}

// storeMemberAndUpdateCounts is storeMember that also updates the counts of g and of group,
// which may be nil.
func (s *ledgerState) storeMemberAndUpdateCounts(g *gangState, group *gangGroup, old, updated gangMember) {
	if group != nil {
		group.addCounts(g.computeCounts(), -1)
	}
	if old.pod != nil {
		g.updateMemberCounts(group, old, -1)
	}
	if updated.pod != nil {
		g.updateMemberCounts(group, updated, +1)
	}
	s.storeMember(g, old, updated)
	if group != nil {
		group.addCounts(g.computeCounts(), +1)
	}
}

func (g *gangState) updateMemberCounts(group *gangGroup, m gangMember, sign int) {
	g.phaseCounts.addPod(m.pod, sign)
	g.updateSucceededCountByOwners(m.pod, sign)
	if d := m.pod.declaration; d != nil {
		g.declaringMemberCount += sign
		g.memberCountMatchingPodDeclaration += sign * boolToInt(areDeclarationsEquivalent(d, g.declarationsBySource[sourcePods]))
	}
	if group != nil && m.failedAttemptSerial == group.attemptSerial {
		g.attemptSerialOfFailedMemberCount, g.failedMemberCount = group.attemptSerial, g.countFailedMembers(group.attemptSerial)+sign
		group.failedMemberCount += sign
	}
}

// withStageAndNoFailure returns a copy of m in stage s, without its failure record.
func (m gangMember) withStageAndNoFailure(s memberStage) gangMember {
	return gangMember{pod: m.pod, stage: s, arrivalSerial: m.arrivalSerial}
}
