// Package enum formats the values of small enumerations.
package enum

import "fmt"

// FormatValue returns names[value], or the type and number of a value that has none.
func FormatValue[T ~uint8](value T, names []string) string {
	if int(value) < len(names) {
		return names[value]
	}
	return fmt.Sprintf("%T(%d)", value, uint8(value))
}
