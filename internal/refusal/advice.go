package refusal

import (
	"fmt"
	"strings"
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

func (a Advice) String() string {
	var text strings.Builder
	for _, part := range a {
		text.WriteString(part.Text)
	}
	return text.String()
}

// Advise divides a remedy at the commands and flags that it was made of, in their order. It returns nil if there are none.
func Advise(remedy string, parts ...Part) (advice Advice) {
	for _, part := range parts {
		if before, after, found := strings.Cut(remedy, part.Text); found && (part.Action != "" || part.Option != "") {
			advice, remedy = append(advice, Part{Text: before}, part), after
		}
	}
	if advice != nil && remedy != "" {
		advice = append(advice, Part{Text: remedy})
	}
	return advice
}

// Advised is the remedy as an argument of another refusal's Then, which thus keeps its parts.
func (r *Refusal) Advised() Advice {
	if r.Advice == nil {
		return Advice{{Text: r.Remedy}}
	}
	return r.Advice
}

func partsAmong(args []any) (parts []Part) {
	for _, arg := range args {
		switch arg := arg.(type) {
		case Part:
			parts = append(parts, arg)
		case Advice:
			parts = append(parts, arg...)
		}
	}
	return parts
}
