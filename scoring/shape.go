package scoring

import (
	"errors"
	"fmt"
)

// MaxPointScore is the highest score of a Point. It is scaled to MaxScore.
const MaxPointScore = 10

// Point is a vertex of a Shape.
type Point struct {
	// Utilization is a percentage, from 0 to 100.
	Utilization int32 `json:"utilization"`
	// Score is from 0 to MaxPointScore.
	Score int32 `json:"score"`
}

// Shape is a piecewise linear function from utilization to score, as in
// kube-scheduler's RequestedToCapacityRatio. It is constant before the first point
// and after the last.
type Shape struct{ scoreByUtilization [101]uint8 }

// NewShape returns the Shape through points. There must be at least one, and
// Utilization must be strictly increasing. The error lists every invalid field.
func NewShape(points ...Point) (*Shape, error) {
	if err := validatePoints(points); err != nil {
		return nil, err
	}
	const scale = MaxScore / MaxPointScore
	s := new(Shape)
	from := Point{Utilization: -1, Score: points[0].Score}
	last := Point{Utilization: 100, Score: points[len(points)-1].Score}
	for _, to := range append(points[:len(points):len(points)], last) {
		for x := from.Utilization + 1; x <= to.Utilization; x++ {
			scoreDelta := scale * (to.Score - from.Score) * (x - from.Utilization) / (to.Utilization - from.Utilization)
			s.scoreByUtilization[x] = uint8(scale*from.Score + scoreDelta)
		}
		from = to
	}
	return s, nil
}

func validatePoints(points []Point) error {
	if len(points) == 0 {
		return errors.New("shape: needs at least one point")
	}
	var errs []error
	for i, p := range points {
		if p.Utilization < 0 || p.Utilization > 100 {
			errs = append(errs, fmt.Errorf("shape[%d].utilization: %d is not from 0 to 100", i, p.Utilization))
		} else if i > 0 && p.Utilization <= points[i-1].Utilization {
			errs = append(errs, fmt.Errorf("shape[%d].utilization: %d is not greater than shape[%d].utilization", i, p.Utilization, i-1))
		}
		if p.Score < 0 || p.Score > MaxPointScore {
			errs = append(errs, fmt.Errorf("shape[%d].score: %d is not from 0 to %d", i, p.Score, MaxPointScore))
		}
	}
	return errors.Join(errs...)
}

// Score rates one resource, from 0 to MaxScore.
func (s *Shape) Score(used, allocatable int64) int64 {
	return int64(s.scoreByUtilization[Most(used, allocatable)])
}

// NewTally returns an empty Tally that scores resources by s. As in
// kube-scheduler, it skips those that score 0 and rounds to the nearest integer.
func (s *Shape) NewTally() Tally { return Tally{formula: shapeFormula, shape: s} }
