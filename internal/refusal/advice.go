package refusal

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/bucketshift/bucketshift/internal/seq"
)

// Action is something that a person can ask for, by a command or by a button.
type Action string

// The actions.
const (
	Cutover      Action = "cutover"
	Hold         Action = "hold"
	Verify       Action = "verify"
	Repair       Action = "repair"
	Retry        Action = "retry" // of a move that has stopped
	MoveAgain    Action = "move"  // after a move that was cancelled
	Tune         Action = "tune"
	Pause        Action = "pause"
	Resume       Action = "resume"
	Cancel       Action = "cancel"
	Rollback     Action = "rollback"
	Cleanup      Action = "cleanup"
	ForceCleanup Action = "force_cleanup"
	Recover      Action = "recover"
	ResumeRun    Action = "resume_rebalance"
	CancelRun    Action = "cancel_rebalance"
)

// Part is a piece of a remedy. One with an action or an option is a command or a flag, for which the page names its own control.
type Part struct {
	Text   string `json:"text"`
	Action Action `json:"action,omitempty"`
	Option Option `json:"option,omitempty"`
	Value  string `json:"value,omitempty"` // that the option should have
	// Imperative says that the text begins with "run:".
	Imperative bool `json:"imperative,omitempty"`
}

func (p Part) String() string { return p.Text }

func (p Part) isControl() bool { return p.Action != "" || p.Option != "" }

// Command is a command of bucketshift, as an argument of Then.
func Command(action Action, format string, args ...any) Part {
	return Part{Text: "bucketshift " + fmt.Sprintf(format, args...), Action: action}
}

// Run is Command after "run:".
func Run(action Action, format string, args ...any) Part {
	return Part{Text: "run: " + Command(action, format, args...).Text, Action: action, Imperative: true}
}

// Flag is an option's flag, as an argument of Then.
func Flag(option Option) Part {
	return Part{Text: "--" + strings.ReplaceAll(string(option), "_", "-"), Option: option}
}

// With adds a flag to a command. The value may be empty.
func (p Part) With(option Option, value string) Part {
	p.Text, p.Option, p.Value = strings.TrimSpace(p.Text+" "+Flag(option).Text+" "+value), option, value
	return p
}

// Advice is a remedy in parts, whose texts add up to it.
type Advice []Part

func (a Advice) String() string { return strings.Join(seq.Map(a, Part.String), "") }

// Advise formats a remedy. Each command or flag among the arguments, as a Part or inside an Advice, stays a part of its own.
func Advise(format string, args ...any) (advice Advice) {
	// While the rest is formatted, each control is replaced by its number between two separators, which no other text can contain.
	separator, controls := rand.Text(), map[string]Part{}
	placeholder := func(part Part) string {
		if !part.isControl() {
			return part.Text
		}
		number := strconv.Itoa(len(controls))
		controls[number] = part
		return separator + number + separator
	}
	replaced := seq.Map(args, func(arg any) any {
		switch arg := arg.(type) {
		case Part:
			return placeholder(arg)
		case Advice:
			return strings.Join(seq.Map(arg, placeholder), "")
		}
		return arg
	})
	for i, piece := range strings.Split(fmt.Sprintf(format, replaced...), separator) {
		if i%2 == 1 {
			advice = append(advice, controls[piece])
		} else if piece != "" {
			advice = append(advice, Part{Text: piece})
		}
	}
	return advice
}

// IfControls returns nil for plain text, which the page shows without its parts.
func (a Advice) IfControls() Advice {
	if !slices.ContainsFunc(a, Part.isControl) {
		return nil
	}
	return a
}

// Advised is the remedy as an argument of another refusal's Then, which thus keeps its parts.
func (r *Refusal) Advised() Advice {
	if r.Advice == nil {
		return Advice{{Text: r.Remedy}}
	}
	return r.Advice
}
