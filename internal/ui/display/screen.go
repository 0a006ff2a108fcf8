package display

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster"
)

// Screen shows a status again and again: in place on a terminal, and otherwise whenever it has changed.
type Screen struct {
	Out   *os.File
	shown string
}

// Draw shows the status as it is now.
func (s *Screen) Draw(status cluster.Status) {
	var body strings.Builder
	writeStatus(&body, status, widthOf(s.Out))
	page := time.Now().Format(time.DateTime) + "\n\n" + body.String()
	switch {
	case IsTerminal(s.Out):
		// Each line is erased as it is written over. Clearing the screen would flicker, and fill the scrollback.
		fmt.Fprint(s.Out, "\x1b[H"+strings.ReplaceAll(page, "\n", "\x1b[K\n")+"\x1b[J")
	case body.String() != s.shown:
		fmt.Fprintln(s.Out, page)
	}
	s.shown = body.String()
}
