package config

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var quantity = regexp.MustCompile(`^(\d+(?:\.\d+)?) *([a-zµ]*)$`)

// Duration is a time as Go or postgresql.conf spell it: "1h30m", "30 min", "7d".
type Duration time.Duration

var timeUnits = map[string]time.Duration{
	"ms": time.Millisecond, "s": time.Second, "sec": time.Second, "second": time.Second, "m": time.Minute, "min": time.Minute,
	"minute": time.Minute, "h": time.Hour, "hour": time.Hour, "d": 24 * time.Hour, "day": 24 * time.Hour,
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(raw []byte) error {
	text := strings.ToLower(strings.TrimSpace(string(raw)))
	if parsed, err := time.ParseDuration(text); err == nil && parsed >= 0 {
		*d = Duration(parsed)
		return nil
	}
	if m := quantity.FindStringSubmatch(text); m != nil {
		unit := max(timeUnits[m[2]], timeUnits[strings.TrimSuffix(m[2], "s")])
		if n, _ := strconv.ParseFloat(m[1], 64); unit > 0 && n*float64(unit) < math.MaxInt64 {
			*d = Duration(n * float64(unit))
			return nil
		}
	}
	return fmt.Errorf(`%q is not a time such as "500ms", "30m" or "7d"`, raw)
}

// Bytes is a size, or with "/s" a rate. As in PostgreSQL, a kB is 1024 bytes.
type Bytes int64

var sizeUnits = []string{"B", "kB", "MB", "GB", "TB"}

// UnmarshalText implements encoding.TextUnmarshaler.
func (b *Bytes) UnmarshalText(raw []byte) error {
	text := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(string(raw))), "/s")
	if m := quantity.FindStringSubmatch(text); m != nil {
		n, _ := strconv.ParseFloat(m[1], 64)
		for _, unit := range sizeUnits {
			prefix := strings.ToLower(strings.TrimSuffix(unit, "B"))
			if (m[2] == prefix || m[2] == prefix+"b" || m[2] == prefix+"ib") && n < math.MaxInt64 {
				*b = Bytes(n)
				return nil
			}
			n *= 1024
		}
	}
	return fmt.Errorf(`%q is not a size such as "512MB" or "10GB"`, raw)
}

func (b Bytes) String() string {
	n, unit := float64(b), 0
	for n >= 1024 && unit < len(sizeUnits)-1 {
		n, unit = n/1024, unit+1
	}
	return strings.TrimSuffix(strconv.FormatFloat(n, 'f', 1, 64), ".0") + " " + sizeUnits[unit]
}

// Set makes a size usable as a flag.
func (b *Bytes) Set(text string) error { return b.UnmarshalText([]byte(text)) }

// Type names the flag's value in help texts.
func (*Bytes) Type() string { return "size" }
