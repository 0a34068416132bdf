package wire

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// EncodeValue returns an option's value, or a table of options or statistics,
// as JSON in which floats are told apart from ints. nil is the empty string.
func EncodeValue(value any) (string, error) {
	if value == nil {
		return "", nil
	}
	text, err := json.Marshal(markFloats(value))
	return string(text), err
}

func markFloats(value any) any {
	switch v := value.(type) {
	case float64:
		if v == math.Trunc(v) && !math.IsInf(v, 0) {
			return json.Number(strconv.FormatFloat(v, 'f', 1, 64))
		}
	case []float64:
		return each(v, func(x float64) any { return markFloats(x) })
	case []any:
		return each(v, markFloats)
	case map[string]any:
		return eachValue(v, markFloats)
	}
	return value
}

// DecodeValue is the inverse of [EncodeValue]. Numbers are int or float64, as in checked options.
func DecodeValue(text string) (value any, err error) {
	if text == "" {
		return nil, nil
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		return nil, fmt.Errorf("%.40q is not JSON: %w", text, err)
	}
	return resolveNumbers(value), nil
}

func resolveNumbers(value any) any {
	switch v := value.(type) {
	case json.Number:
		if n, err := strconv.Atoi(string(v)); err == nil {
			return n
		}
		if x, err := v.Float64(); err == nil {
			return x
		}
	case []any:
		return each(v, resolveNumbers)
	case map[string]any:
		return eachValue(v, resolveNumbers)
	}
	return value
}

// DecodeTable is [DecodeValue] for an object.
func DecodeTable(text string) (map[string]any, error) {
	value, err := DecodeValue(text)
	table, ok := value.(map[string]any)
	if value != nil && !ok {
		return nil, fmt.Errorf("%.40q is not a JSON object", text)
	}
	return table, err
}

// DecodeStats is [DecodeTable], with each list of strings, ints or floats as the slice that a pass would have recorded.
func DecodeStats(text string) (map[string]any, error) {
	stats, err := DecodeTable(text)
	for name, value := range stats {
		if items, _ := value.([]any); len(items) > 0 {
			switch items[0].(type) {
			case string:
				stats[name] = narrow[string](items)
			case int:
				stats[name] = narrow[int](items)
			case float64:
				stats[name] = narrow[float64](items)
			}
		}
	}
	return stats, err
}

// narrow returns items as a []T, if they all are one.
func narrow[T any](items []any) any {
	narrowed := make([]T, len(items))
	for i, item := range items {
		var ok bool
		if narrowed[i], ok = item.(T); !ok {
			return items
		}
	}
	return narrowed
}

func eachValue(from map[string]any, f func(any) any) map[string]any {
	if from == nil {
		return nil
	}
	to := make(map[string]any, len(from))
	for key, value := range from {
		to[key] = f(value)
	}
	return to
}
