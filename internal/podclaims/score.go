package podclaims

import "github.com/kallot/kallot/allocator"

// maxScore is the maximum of each field of an allocator.Score, and of a node's score.
const maxScore = 100

// GetScoreWithoutDevices returns the score of a node on which a pod needs no new device.
func GetScoreWithoutDevices() allocator.Score { return allocator.Score{Preference: maxScore} }

// CombinePreferenceAndPacking orders nodes by score.Preference, and then by score.Packing.
func CombinePreferenceAndPacking(score allocator.Score) int64 {
	return score.Preference*(maxScore+1) + score.Packing
}

// NormalizeCombinedScore maps combinedScore linearly from the range minCombinedScore to maxCombinedScore, which are the
// extremes among the feasible nodes, to the range 0 to 100. One allocated GPU of eight
// changes Score.Packing by only 4, so without normalization the score plugins that spread
// pods would outweigh it.
func NormalizeCombinedScore(combinedScore, minCombinedScore, maxCombinedScore int64) int64 {
	if minCombinedScore == maxCombinedScore {
		return 0
	}
	return maxScore * (combinedScore - minCombinedScore) / (maxCombinedScore - minCombinedScore)
}
