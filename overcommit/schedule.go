package overcommit

import (
	"errors"
	"sort"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// A scheduledRatioChange is a decoded Bound, with the period of its TimeBound.
type scheduledRatioChange struct {
	validFrom, validUntil time.Time // zero if open
	schedule              cron.Schedule
	ratios                [scaledResourceCount]Ratio
	isRatioSet            [scaledResourceCount]bool
}

func (c *configCompiler) compileRatioChanges(path *field.Path, period *TimeBound) (ratioChanges []scheduledRatioChange) {
	var s scheduledRatioChange
	if period.Start != nil {
		s.validFrom = period.Start.Time
	}
	if period.End != nil {
		s.validUntil = period.End.Time
		if !s.validUntil.After(s.validFrom) {
			c.addInvalidError(path.Child("end"), s.validUntil.UTC().Format(time.RFC3339), "must be after start")
		}
	}
	for i, bound := range period.Bounds {
		path := path.Child("bounds").Index(i)
		var err error
		s.schedule, err = parseCron(bound.CronTab)
		if err != nil {
			c.addInvalidError(path.Child("cronTab"), bound.CronTab, err.Error())
		}
		s.ratios, s.isRatioSet = c.parseRatios(path, bound.ResourceOvercommitRatio)
		ratioChanges = append(ratioChanges, s)
	}
	return ratioChanges
}

func parseCron(text string) (cron.Schedule, error) {
	// The parser would load a named zone from disk, and panics if nothing follows it.
	if strings.Contains(text, "TZ=") {
		return nil, errors.New("must not name a time zone")
	}
	return cron.NewParser(cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow).Parse(text)
}

type timedRatios struct {
	timestamp time.Time
	ratios    [scaledResourceCount]Ratio
}

func (p *compiledConfig) getRatiosAt(now time.Time) [scaledResourceCount]Ratio {
	if len(p.scheduledRatioChanges) == 0 {
		return p.baseRatios
	}
	if last := p.cachedRatios.Load(); last != nil && last.timestamp.Equal(now) {
		return last.ratios
	}
	ratios := p.baseRatios
	var latestFiringTimes [scaledResourceCount]time.Time
	for i := range p.scheduledRatioChanges {
		s := &p.scheduledRatioChanges[i]
		if !s.validUntil.IsZero() && !now.Before(s.validUntil) {
			continue
		}
		firingTime := findLastFiring(s.schedule, maxTime(s.validFrom, p.creationTime), now.In(p.location))
		for r := range ratios {
			if s.isRatioSet[r] && firingTime.After(latestFiringTimes[r]) {
				ratios[r], latestFiringTimes[r] = s.ratios[r], firingTime
			}
		}
	}
	p.cachedRatios.Store(&timedRatios{now, ratios})
	return ratios
}

// findLastFiring returns the last firing in (since, now], or the zero time.
//
// cron.Schedule only returns the next firing, so this is a binary search for the
// first second with no later firing up to now: about 27 calls of Next for any
// schedule. Next searches five years ahead, so the range is limited to five years.
func findLastFiring(schedule cron.Schedule, since, now time.Time) time.Time {
	startUnixSeconds := maxTime(since, now.AddDate(-5, 0, 0)).Unix()
	getTimeAt := func(offsetSeconds int) time.Time {
		return time.Unix(startUnixSeconds+int64(offsetSeconds), 0).In(now.Location())
	}
	hasNoLaterFiring := func(offsetSeconds int) bool {
		next := schedule.Next(getTimeAt(offsetSeconds))
		return next.IsZero() || next.After(now)
	}
	if hasNoLaterFiring(0) {
		return time.Time{}
	}
	return getTimeAt(sort.Search(int(now.Unix()-startUnixSeconds), hasNoLaterFiring))
}

func maxTime(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
