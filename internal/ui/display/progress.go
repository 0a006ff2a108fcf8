// Package display writes progress and results for people.
package display

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

const (
	// Within one step, plain lines come a quarter of its age apart, within these bounds, and only with news.
	minLineInterval = 2 * time.Second
	maxLineInterval = time.Minute
	// With these a bar fits 80 columns, even if the bucket is a UUID.
	maxNameWidth = 28
	barWidth     = 20
	maxNoteLines = 6
)

// IsTerminal reports whether a person is watching the file.
func IsTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" }

// Progress shows one step at a time: as a bar on a terminal, and as plain lines otherwise.
// It is also the writer for logs, which go above the bar.
type Progress struct {
	mu       sync.Mutex
	out      io.Writer
	terminal bool
	step     Step
	began    time.Time
	speed    speedometer

	bars    *mpb.Progress
	bar     *mpb.Bar
	caption atomic.Pointer[caption]

	printed time.Time
	said    Step
}

// caption is the text beside a bar and the text below it.
type caption struct{ measure, note string }

// NewProgress returns a Progress that writes to out.
func NewProgress(out *os.File) *Progress { return &Progress{out: out, terminal: IsTerminal(out)} }

func (p *Progress) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bars != nil {
		return p.bars.Write(text)
	}
	return p.out.Write(text)
}

// Show updates the step, or begins another.
func (p *Progress) Show(s Step) {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := p.step
	p.step = s
	if s.Name != last.Name {
		p.began = time.Now()
	}
	if s.Name != last.Name || s.Total != last.Total || s.Done < last.Done {
		p.speed = speedometer{}
	}
	text := caption{s.measure(p.speed.rate(s.Done), time.Since(p.began)), refusal.Printable(s.Note)}
	if !p.terminal {
		p.printLine(s, text)
		return
	}
	p.caption.Store(&text)
	if s.Name != last.Name || (s.Total > 0) != (last.Total > 0) {
		p.endBar()
		p.beginBar(s)
	}
	p.bar.SetTotal(max(s.Total, s.Done, 1), false)
	p.bar.SetCurrent(s.Done)
}

func (p *Progress) printLine(s Step, text caption) {
	interval := min(max(time.Since(p.began)/4, minLineInterval), maxLineInterval)
	if s == p.said || s.Name == p.said.Name && time.Since(p.printed) < interval {
		return
	}
	line := time.Now().Format(time.TimeOnly) + " " + refusal.Printable(s.Name)
	for _, part := range []string{text.measure, text.note} {
		if part != "" {
			line += ", " + part
		}
	}
	fmt.Fprintln(p.out, line)
	p.printed, p.said = time.Now(), s
}

func (p *Progress) beginBar(s Step) {
	if p.bars == nil {
		p.bars = mpb.New(mpb.WithOutput(p.out), mpb.WithRefreshRate(100*time.Millisecond))
	}
	var filler mpb.BarFillerBuilder = mpb.BarStyle()
	width := barWidth
	if s.Total == 0 {
		filler, width = mpb.SpinnerStyle(), 1
	}
	// A note is the reason for a wait, so it gets lines of its own. The bar wants one filler for each.
	note := make([]mpb.BarFiller, maxNoteLines)
	for i := range note {
		note[i] = mpb.BarFillerFunc(func(w io.Writer, stat decor.Statistics) (err error) {
			lines := strings.Split(Wrap(p.caption.Load().note, stat.AvailableWidth-3), "\n")
			if i < len(lines) && lines[i] != "" {
				_, err = fmt.Fprintln(w, "  "+lines[i])
			}
			return err
		})
	}
	p.bar = p.bars.New(0, filler, mpb.BarWidth(width), mpb.BarBtmExtender(note...),
		mpb.PrependDecorators(decor.Name(shorten(refusal.Printable(s.Name), maxNameWidth))),
		mpb.AppendDecorators(decor.Any(func(decor.Statistics) string { return p.caption.Load().measure })))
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
	p.endBar()
	if p.bars != nil {
		p.bars.Wait()
	}
	p.bars, p.step, p.said = nil, Step{}, Step{}
}

// Groups shows the phase of the first that is under way, and how many buckets wait behind it.
func (p *Progress) Groups(groups []catalog.Group) {
	first := groups[max(0, slices.IndexFunc(groups, func(g catalog.Group) bool { return g.Driver != nil }))]
	s, others := StepOf(first), -first.LiveBuckets
	for _, g := range groups {
		others += g.LiveBuckets
	}
	if others > 0 {
		s.Note = strings.TrimPrefix(s.Note+"; "+Plural(others, "more bucket")+" in other groups", "; ")
	}
	if first.Live {
		p.Show(s)
	}
}
