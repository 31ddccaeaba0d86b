package resources

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestOversizedNumbersAreRejected(t *testing.T) {
	for _, text := range []string{"1e-999999999", "1E+999999999", ".e999", "-1.5e0001", " 1e999 ", strings.Repeat("9", MaxQuantityDigits+1)} {
		_, err := ParseLengthLimitedQuantity(text)
		assert.ErrorIs(t, err, errOversizedNumber, text)
		assert.ErrorIs(t, json.Unmarshal([]byte(strconv.Quote(text)), new(LengthLimitedQuantity)), errOversizedNumber, text)
	}
	var list LengthLimitedResourceList
	require.ErrorIs(t, json.Unmarshal([]byte(`{"cpu":1e-999999999}`), &list), errOversizedNumber)
	require.NoError(t, json.Unmarshal([]byte(`{"cpu":"1500m","name-e999":2e18}`), &list))
	assert.Equal(t, resource.MustParse("1500m"), list.ToResourceList()["cpu"])
}
