// Package display writes progress and results for people.
package display

import (
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"github.com/bucketshift/bucketshift/internal/catalog"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// Plain lines come at least this far apart within one step.
const lineInterval = 2 * time.Second

// IsTerminal reports whether a person is watching the file.
func IsTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" }

// Step is a stretch of long work as it stands now.
type Step struct {
	Name        string
	Done, Total int64 // Total is 0 if the work has no measure
	Unit        string
	Note        string
}

// Progress shows one step at a time: as a bar on a terminal, and as plain lines otherwise.
// It is also the writer for logs, which go above the bar.
type Progress struct {
	mu      sync.Mutex
	out     *os.File
	bars    *mpb.Progress
	bar     *mpb.Bar
	text    atomic.Pointer[string] // beside the bar
	step    Step
	first   Step
	began   time.Time
	printed time.Time
	said    string
}

// NewProgress returns a Progress that writes to out.
func NewProgress(out *os.File) *Progress { return &Progress{out: out} }

func (p *Progress) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var out io.Writer = p.out
	if p.bars != nil {
		out = p.bars
	}
	return out.Write(text)
}

// Show updates the step, or begins another.
func (p *Progress) Show(s Step) {
	p.mu.Lock()
	defer p.mu.Unlock()
	isNew := s.Name != p.step.Name
	if isNew || s.Total != p.step.Total || s.Done < p.step.Done {
		p.first, p.began = s, time.Now()
	}
	text := refusal.Printable(p.describe(s))
	if !IsTerminal(p.out) {
		if p.step = s; isNew || text != p.said && time.Since(p.printed) >= lineInterval {
			fmt.Fprintf(p.out, "%s  %s\n", refusal.Printable(s.Name), text)
			p.printed, p.said = time.Now(), text
		}
		return
	}
	if isNew || (s.Total > 0) != (p.step.Total > 0) {
		p.endBar()
		p.text.Store(&text)
		p.beginBar(s)
	}
	p.step = s
	p.text.Store(&text)
	p.bar.SetTotal(max(s.Total, s.Done, 1), false)
	p.bar.SetCurrent(s.Done)
}

func (p *Progress) describe(s Step) string {
	text := ""
	if s.Total > 0 {
		text = fmt.Sprintf("%s of %s %s", humanize.Comma(s.Done), humanize.Comma(max(s.Total, s.Done)), s.Unit)
		if rate := float64(s.Done-p.first.Done) / time.Since(p.began).Seconds(); rate > 0 && s.Done < s.Total {
			left := time.Duration(float64(s.Total-s.Done) / rate * float64(time.Second))
			text += fmt.Sprintf(", %s/s, %s left", humanize.CommafWithDigits(rate, map[bool]int{true: 1}[rate < 10]), left.Round(time.Second))
		}
		if s.Note != "" {
			text += ", "
		}
	}
	return text + s.Note
}

func (p *Progress) beginBar(s Step) {
	if p.bars == nil {
		p.bars = mpb.New(mpb.WithOutput(p.out), mpb.WithRefreshRate(100*time.Millisecond))
	}
	var filler mpb.BarFillerBuilder = mpb.BarStyle()
	width := 22
	if s.Total == 0 {
		filler, width = mpb.SpinnerStyle(), 1
	}
	p.bar = p.bars.New(0, filler, mpb.BarWidth(width), mpb.PrependDecorators(decor.Name(refusal.Printable(s.Name))),
		mpb.AppendDecorators(decor.Any(func(decor.Statistics) string { return *p.text.Load() })))
}

func (p *Progress) endBar() {
	if p.bar != nil {
		p.bar.Abort(true)
		p.bar = nil
	}
}

// Close takes the bar away. A later Show begins again.
func (p *Progress) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.endBar(); p.bars != nil {
		p.bars.Wait()
	}
	p.bars, p.step = nil, Step{}
}

// Move shows a move's phase.
func (p *Progress) Move(m catalog.Move) {
	if m.Live {
		p.Show(StepOf(m))
	}
}

// StepOf says what a live move is doing.
func StepOf(m catalog.Move) Step {
	s := Step{Name: fmt.Sprintf("bucket %s: %s", m.Bucket, m.Phase), Unit: "rows"}
	switch {
	case m.CutOver():
		s.Note = "recording the old copy"
	case m.Goal == catalog.Cancel:
		s.Name = fmt.Sprintf("bucket %s: cancelling", m.Bucket)
	case m.Phase == catalog.Copying:
		s.Done, s.Total = m.RowsCovered, m.RowsTotal
	case m.Phase == catalog.Verifying:
		s.Done, s.Total = m.RowsVerified, m.RowsTotal
	case m.Phase == catalog.CatchingUp:
		s.Note = "lag " + config.Bytes(m.LagBytes).String()
	case m.Phase == catalog.Ready && m.Goal == catalog.Hold:
		s.Note = "held in sync until it is cut over or cancelled"
	}
	if m.WaitingFor != nil {
		s.Note = "waiting for " + *m.WaitingFor
	}
	return s
}
